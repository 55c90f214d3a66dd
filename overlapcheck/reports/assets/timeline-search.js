// Finds runs in a timeline, by name or by rows of the kernel table, and steps through them in time order.
// A stop is an operation, or a slice of the summed part with its count of runs.

class Search {
  found = null; // the stops of each trace
  drawn = new Set();
  current = null;
  first = null; // the stop that the user began at, which counts as number 1

  constructor(view) {
    this.view = view;
  }

  byName(query) {
    const wanted = query.trim().toLowerCase();
    this.by(wanted && ((run) => run.name.toLowerCase().includes(wanted) || run.label.toLowerCase().includes(wanted)));
  }

  // Shows the runs of these entries in the current step, or goes to the next one where it has none.
  byEntries(entries, label) {
    this.view.find("[type=search]").value = label;
    this.by((run) => entries.has(run.entry));
    this.view.select(null);
    this.view.fitStep();
    if (![...this.drawn].some((op) => this.view.inView(op, this.view.layout.panels[0]))) this.next(1);
  }

  by(matches) {
    this.found = matches ? this.view.traces.map((trace) => stopsOf(trace, matches)) : null;
    this.drawn = new Set(this.found?.flat().filter((stop) => stop.type === "op"));
    this.current = this.first = null;
    this.report();
    this.view.draw();
  }

  misses(op) {
    return this.found !== null && !this.drawn.has(op);
  }

  slicesOf(trace) {
    return this.found?.[this.view.traces.indexOf(trace)].filter((stop) => stop.type === "slice") ?? [];
  }

  next(direction) {
    const { view } = this;
    const stops = this.found?.flat() ?? [];
    if (!stops.length) return;
    const panelOf = (stop) => view.layout.panels[this.found.findIndex((ofTrace) => ofTrace.includes(stop))];
    const at = stops.indexOf(this.drawn.has(view.selected) ? view.selected : this.current);
    const from = Math.max(view.span[0], 0) + view.zero(panelOf(stops[0]));
    const stop = stops.at(at < 0 ? Math.max(stops.findIndex(({ start }) => start >= from), 0) : (at + direction) % stops.length);
    this.current = stop;
    this.first ??= stop;
    if (stop.type === "op") view.reveal(stop);
    else {
      const panel = panelOf(stop);
      view.follow(panel, stop.start);
      view.select(stop, panel);
      view.show(stop.start - view.zero(panel), stop.end - view.zero(panel), 2);
    }
    this.report();
  }

  report() {
    this.view.find(".search output").textContent = this.found?.map((stops) => stopsInWords(stops, this.first, this.current)).join(" → ") ?? "";
  }
}

function stopsOf(trace, matches) {
  const { width, runs } = trace.otherRuns;
  const slices = new Map();
  for (const { bin, count, time_ns } of runs.filter(matches)) {
    const start = bin * width;
    if (!slices.has(bin)) slices.set(bin, { type: "slice", label: "In the summed part", start, end: start + width, count: 0, time_ns: 0 });
    slices.get(bin).count += count;
    slices.get(bin).time_ns += time_ns;
  }
  return [...trace.ops.filter(matches), ...slices.values()].sort((a, b) => a.start - b.start);
}

// Such as "13 of 20 runs · 8.10 ms", or "1,896 runs · 12.4 ms, in the summed part".
function stopsInWords(stops, first, current) {
  if (!stops.length) return "no match";
  const runsIn = (some) => sum(some.map((stop) => stop.count ?? 1));
  const [runs, summed] = [runsIn(stops), runsIn(stops.filter((stop) => stop.type === "slice"))];
  const runsBefore = (stop) => runsIn(stops.slice(0, Math.max(stops.indexOf(stop), 0)));
  const place = stops.includes(current) ? `${figures(((runsBefore(current) - runsBefore(first) + runs) % runs) + 1, 0)} of ` : "";
  const where = !summed ? "" : `, ${summed < runs ? `${figures(summed, 0)} ` : ""}in the summed part`;
  return `${place}${counted(runs, "run")} · ${duration(sum(stops.map((stop) => stop.time_ns ?? stop.end - stop.start)))}${where}`;
}
