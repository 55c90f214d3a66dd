// Splits an idle stretch by its cause at each moment, as analyzers/replay/usage.py accounts for it.
// First the host has yet to submit the next operation, then that waits its turn, and then it is slow to start.

const HOST_TONES = ["host_wait", "host_copy", "host_memory", "host_submit"]; // where calls overlap, the first counts

function partsOf(trace, stretch) {
  if (stretch.parts) return stretch.parts;
  const part = (start, end, cause, call) => ({ type: "idle", start, end, length: end - start, cause, label: cause, tone: trace.causes[cause], stretch, call });
  const submitted = Math.min(stretch.start + stretch.for_host_ns, stretch.end);
  const ready = Math.min(submitted + stretch.for_order_ns, stretch.end);
  // The summed part of a long trace has no calls to go by.
  const known = !trace.detail || trace.detail.some(([from, to]) => from <= stretch.start && submitted <= to);
  const parts = !known ? [part(stretch.start, stretch.end, stretch.cause)] : [
    ...hostParts(trace, stretch.worker, stretch.start, submitted).map(([start, end, call]) => part(start, end, call?.cause ?? busyCause(trace), call)),
    part(submitted, ready, stretch.order_cause),
    part(ready, stretch.end, stretch.last_cause),
  ];
  return (stretch.parts = parts.filter(({ length }) => length > 0));
}

function busyCause(trace) {
  return Object.keys(trace.causes).find((cause) => trace.causes[cause] === "host_busy");
}

// [start, end, call] for each piece of a time in which one call counts, or none is made.
function hostParts(trace, worker, from, to) {
  trace.callsOfWorker ??= new Map([...groupedBy(trace.calls, (call) => call.worker)].map(([number, calls]) => [number, stacked(calls)]));
  const calls = [...barsBetween(trace.callsOfWorker.get(worker) ?? [], from, to)].map((bar) => bar.item);
  const cuts = [...new Set([from, to, ...calls.flatMap(({ start, end }) => [start, end])])].filter((time) => time >= from && time <= to);
  cuts.sort((a, b) => a - b);
  const pieces = [];
  let [open, next] = [[], 0];
  for (let at = 0; at + 1 < cuts.length; at++) {
    while (next < calls.length && calls[next].start <= cuts[at]) open.push(calls[next++]);
    open = open.filter((call) => call.end > cuts[at]).sort((a, b) => HOST_TONES.indexOf(a.tone) - HOST_TONES.indexOf(b.tone));
    if (pieces.length && pieces.at(-1)[2] === open[0]) pieces.at(-1)[1] = cuts[at + 1];
    else pieces.push([cuts[at], cuts[at + 1], open[0]]);
  }
  return pieces;
}

function idleAt(row, time) {
  const [bar] = barsBetween(row.idle, time, time);
  return bar && partsOf(row.panel.trace, bar.item).find(({ end }) => time <= end);
}

// For the legend, without the cost of splitting every stretch.
function causesOfParts(trace) {
  const causes = new Set();
  for (const { length, for_host_ns, for_order_ns, order_cause, last_cause } of trace.idle) {
    if (for_host_ns > 0) causes.add(busyCause(trace));
    if (for_order_ns > 0) causes.add(order_cause);
    if (for_host_ns + for_order_ns < length) causes.add(last_cause);
  }
  return [...causes];
}
