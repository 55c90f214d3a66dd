// One timeline figure: its state, and the mouse and keys that change it.
// `span` is the time in view, counted from the start of each panel's current step.

const NARROWEST_NS = 200;
const MOST_OUTLINED = 32;

class TimelineView {
  shift = 0;
  byStream = false;
  selected = null;
  evidence = [];
  matches = null;
  pending = null;

  constructor(figure, data) {
    this.find = (selector) => figure.querySelector(selector);
    this.figure = figure;
    this.traces = data.map(unpackTrace);
    this.fixes = [...figure.querySelectorAll("[name=fix]")];
    this.readControls();
    this.unit = timeUnit(this.longestStep());
    this.find(".legend").append(...legendEntries(this.traces));
    this.find(".waiting").remove();
    this.fitStep();
  }

  async start() {
    await this.pending;
    this.listenToControls();
    this.listenToPointer();
    this.find(".stage").addEventListener("keydown", (event) => this.onKey(event));
    new ResizeObserver(() => this.plotWidth() !== this.drawnWidth && this.draw()).observe(this.figure);
  }

  readControls() {
    this.idle = this.find("[name=idle]").checked;
    this.edges = this.find("[name=edges]").checked;
    this.critical = this.find("[name=critical]").checked;
    this.ticks = this.fixes.reduce((bits, box, bit) => bits | (box.checked << bit), 0);
    this.layout = arrange(this.traces, this);
    this.find(".labels").replaceChildren(...rowLabels(this.layout));
    this.find("[data-action=engines]").setAttribute("aria-pressed", !this.byStream);
    this.find("[data-action=streams]").setAttribute("aria-pressed", this.byStream);
    const { timeMs } = this.layout.panels.at(-1).source;
    if (this.fixes.length) this.find(".fixes output").textContent = `→ ${duration(timeMs * 1e6)}`;
  }

  stepIndex(trace) {
    return Math.min(Math.max(trace.typical + this.shift, 0), trace.steps.length - 1);
  }

  stepOf({ trace, source }) {
    return source.steps[Math.min(this.stepIndex(trace), source.steps.length - 1)];
  }

  zero(panel) {
    return this.stepOf(panel)[0];
  }

  longestStep() {
    return Math.max(NARROWEST_NS, ...this.layout.panels.map((panel) => this.stepOf(panel)[1] - this.zero(panel)));
  }

  fades(item) {
    if (item.type !== "op") return false;
    return Boolean((this.matches && !this.matches.has(item.recorded ?? item)) || (this.critical && !item.recorded && !item.critical));
  }

  plotWidth() {
    return Math.max(200, this.find(".stage").clientWidth - MARGIN.l - MARGIN.r);
  }

  // Changes within one frame share one drawing.
  draw() {
    this.figure.setAttribute("aria-busy", true);
    this.pending ??= new Promise((resolve) => setTimeout(resolve)).then(async () => {
      this.pending = null;
      this.drawnWidth = this.plotWidth();
      const { data, layout } = plotOf(this, this.drawnWidth);
      await Plotly.react(this.find(".plot"), data, layout, { displayModeBar: false, doubleClick: false, showTips: false, showAxisRangeEntryBoxes: false });
      this.figure.setAttribute("aria-busy", this.pending !== null);
    });
  }

  show(from, to, padding = 0) {
    const length = Math.max(to - from, NARROWEST_NS) * (1 + 2 * padding);
    this.span = [(from + to - length) / 2, (from + to + length) / 2];
    this.draw();
  }

  fitStep(shift = this.shift) {
    const [trace] = this.traces;
    this.shift = Math.min(Math.max(shift, -trace.typical), trace.steps.length - 1 - trace.typical);
    const [index, count] = [this.stepIndex(trace), trace.steps.length];
    const numbered = `Step ${index + 1} of ${count}${this.shift ? "" : " (typical)"}`;
    this.find("[data-action=step]").textContent = count > 1 ? numbered : "Whole window";
    this.find("[data-action=previous]").disabled = index === 0;
    this.find("[data-action=next]").disabled = index === count - 1;
    this.show(0, this.longestStep(), 0.015);
  }

  fitAll() {
    const { panels } = this.layout;
    const from = Math.min(...panels.map((panel) => panel.source.steps[0][0] - this.zero(panel)));
    this.show(from, Math.max(...panels.map((panel) => panel.source.steps.at(-1)[1] - this.zero(panel))), 0.01);
  }

  zoom(factor, centre = (this.span[0] + this.span[1]) / 2) {
    const widest = 4 * Math.max(...this.traces.map((trace) => trace.steps.at(-1)[1]));
    const bounded = Math.min(factor, Math.max(1, widest / (this.span[1] - this.span[0])));
    this.show(...this.span.map((time) => centre + (time - centre) * bounded));
  }

  pan(share) {
    this.show(...this.span.map((time) => time + share * (this.span[1] - this.span[0])));
  }

  // Moves to the step that holds a recorded time, so that the prediction lines up there.
  goToStepAt(trace, time) {
    const index = trace.steps.findIndex(([, end]) => time < end);
    this.fitStep((index < 0 ? trace.steps.length - 1 : index) - trace.typical);
  }

  showFinding(number) {
    const [panel] = this.layout.panels;
    const { trace } = panel;
    const evidence = trace.evidence[number];
    if (!evidence) return;
    const ops = evidence.ops.map((index) => trace.ops[index]);
    const [start, end] = trace.steps[trace.typical];
    // A host that runs far ahead makes its calls many steps before their operations.
    const apart = ops.length && Math.min(...ops.map((op) => op.start)) - evidence.span[0] > end - start;
    const rows = apart ? ops : [...ops, ...evidence.calls.map((index) => trace.calls[index])];
    this.selected = null;
    this.evidence = rows.sort((a, b) => a.start - b.start).slice(0, MOST_OUTLINED);
    const cut = rows.length > MOST_OUTLINED;
    const span = cut || apart ? [rows[0].start, Math.max(...this.evidence.map((row) => row.end))] : evidence.span;
    const what = cut ? "Outlined: the beginning of the evidence for " : "Outlined: the evidence for ";
    this.goToStepAt(trace, (span[0] + span[1]) / 2);
    this.find(".selection").replaceChildren(element("p", "", what, element("b", "", evidence.title)));
    this.show(...span.map((time) => time - this.zero(panel)), 0.08);
  }

  select(item, panel = placeOf(this.layout, item)[0]?.panel) {
    this.selected = item && panel ? item : null;
    if (!this.selected) this.evidence = [];
    const details = this.selected ? detailsOf(item, panel.trace, this.zero(panel), (other) => this.reveal(other)) : [];
    this.find(".selection").replaceChildren(...details);
    this.draw();
  }

  // Selects a bar, and brings it into view at a size that can be seen.
  reveal(item, fit = false) {
    const [row] = placeOf(this.layout, item);
    if (!row) return;
    const [start, end] = [item.start - this.zero(row.panel), item.end - this.zero(row.panel)];
    const length = Math.min(this.span[1] - this.span[0], 150 * Math.max(end - start, NARROWEST_NS));
    if (fit) this.show(start, end, 0.5);
    else if (end < this.span[0] || start > this.span[1] || length < this.span[1] - this.span[0]) {
      this.show(start - length / 2, start + length / 2);
    }
    this.select(item);
  }

  search(query) {
    const wanted = query.trim().toLowerCase();
    const found = wanted ? this.traces.map((trace) => trace.ops.filter((op) => op.name.toLowerCase().includes(wanted))) : [];
    this.matches = wanted ? new Set(found.flat()) : null;
    const counts = found.map((ops, index) => {
      const total = duration(ops.reduce((sum, op) => sum + op.end - op.start, 0));
      return ops.length ? `${ops.length.toLocaleString("en-US")}${this.traces[index].detail ? " drawn" : ""} · ${total}` : "no match";
    });
    this.find(".search output").textContent = counts.join(" → ");
    this.draw();
  }

  nextMatch(direction) {
    const found = [...(this.matches ?? [])];
    if (!found.length) return;
    const current = found.indexOf(this.selected);
    const inView = found.findIndex((op) => op.start >= this.span[0] + this.zero(this.layout.panels[0]));
    this.reveal(found.at(current < 0 ? Math.max(inView, 0) : (current + direction) % found.length));
  }

  moveSelection(across, down) {
    const rows = this.layout.rows.filter((row) => row.bars?.length);
    const [row, bar] = placeOf(this.layout, this.selected);
    const nearest = (other, time) => other.bars[Math.min(firstReaching(other.bars, time + this.zero(other.panel)), other.bars.length - 1)];
    let next;
    if (!row) next = nearest(rows.find((other) => other.bars[0].item.type === "op") ?? rows[0], Math.max(this.span[0], 0) + 1);
    else if (across) next = row.bars[row.bars.indexOf(bar) + across];
    else {
      const other = rows[rows.indexOf(row) + down];
      next = other && nearest(other, Math.max(bar.item.start - this.zero(row.panel), this.span[0]) + 1);
    }
    if (next) this.reveal(next.item);
  }

  pointed(event) {
    const frame = this.find(".plot").getBoundingClientRect();
    const [x, y] = [event.clientX - frame.left - MARGIN.l, event.clientY - frame.top];
    const pixel = (this.span[1] - this.span[0]) / this.drawnWidth;
    const time = this.span[0] + x * pixel;
    const row = x >= 0 && this.layout.rows.find((row) => row.bars && y >= row.top && y < row.top + row.height);
    if (!row) return { time };
    const at = time + this.zero(row.panel);
    const distance = ({ item }) => Math.max(item.start - at, at - item.end, 0);
    const near = [...barsBetween(row.bars, at - 3 * pixel, at + 3 * pixel)].filter((bar) => {
      const [top, bottom] = levelSpan(row, bar);
      return y >= top && y <= bottom + 1;
    });
    const [bar] = near.length ? near.sort((a, b) => distance(a) - distance(b)) : barsBetween((this.idle && row.idle) || [], at, at);
    return { time, item: bar?.item, panel: row.panel };
  }

  listenToPointer() {
    const [stage, tooltip] = [this.find(".stage"), this.find(".tooltip")];
    this.find(".plot").on("plotly_relayout", (change) => {
      if ("xaxis.range[0]" in change || "xaxis.range[1]" in change) {
        this.show(...this.find(".plot").layout.xaxis.range.map((value) => value * this.unit[0]));
      }
    });
    // Plotly covers the page while the button is down, so the release does not reach the figure.
    stage.addEventListener("mousedown", (down) => {
      addEventListener("mouseup", (up) => {
        if (down.button !== 0 || Math.hypot(up.clientX - down.clientX, up.clientY - down.clientY) > 4) return;
        const { item, panel } = this.pointed(down);
        stage.focus({ preventScroll: true });
        if (down.detail === 2) this.fitStep();
        else this.select(item, panel);
      }, { once: true, capture: true });
    }, { capture: true });
    stage.addEventListener("pointerleave", () => (tooltip.hidden = true));
    stage.addEventListener("pointermove", (event) => {
      const { item } = this.pointed(event);
      tooltip.hidden = !item;
      if (!item) return;
      const frame = stage.getBoundingClientRect();
      tooltip.replaceChildren(...tooltipOf(item));
      tooltip.style.left = `${Math.min(event.clientX - frame.left + 12, frame.width - tooltip.offsetWidth)}px`;
      tooltip.style.top = `${event.clientY - frame.top + 16}px`;
    });
    stage.addEventListener("wheel", (event) => {
      if (event.ctrlKey || event.metaKey) this.zoom(Math.exp(Math.max(-50, Math.min(50, event.deltaY)) / 120), this.pointed(event).time);
      else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.pan(event.deltaX / this.drawnWidth);
      else return;
      event.preventDefault();
    }, { passive: false });
  }

  listenToControls() {
    const rearrange = (byStream = this.byStream) => {
      this.byStream = byStream;
      this.readControls();
      if (this.selected?.recorded) this.select(this.layout.panels.at(-1).source.twins.get(this.selected.recorded));
      this.draw();
    };
    const actions = {
      previous: () => this.fitStep(this.shift - 1), step: () => this.fitStep(), next: () => this.fitStep(this.shift + 1),
      in: () => this.zoom(0.5), out: () => this.zoom(2), all: () => this.fitAll(),
      engines: () => rearrange(false), streams: () => rearrange(true),
    };
    for (const [name, action] of Object.entries(actions)) this.find(`[data-action=${name}]`).addEventListener("click", action);
    for (const box of this.figure.querySelectorAll("[type=checkbox]")) box.addEventListener("change", () => rearrange());
    const field = this.find("[type=search]");
    field.addEventListener("input", () => this.search(field.value));
    field.addEventListener("keydown", (event) => event.key === "Enter" && this.nextMatch(event.shiftKey ? -1 : 1));
  }

  onKey(event) {
    const [closer, further] = [() => this.zoom(0.6), () => this.zoom(1 / 0.6)];
    const action = {
      arrowleft: () => this.moveSelection(-1, 0), arrowright: () => this.moveSelection(1, 0),
      arrowup: () => this.moveSelection(0, -1), arrowdown: () => this.moveSelection(0, 1),
      w: closer, "+": closer, "=": closer, s: further, "-": further,
      a: () => this.pan(-0.2), d: () => this.pan(0.2), 0: () => this.fitStep(),
      enter: () => this.reveal(this.selected, true), escape: () => this.select(null),
      "/": () => this.find("[type=search]").focus(),
    }[event.key.toLowerCase()];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }
}
