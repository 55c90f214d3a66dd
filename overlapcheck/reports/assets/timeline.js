// One timeline figure: what it shows, and the moves that change that. timeline-input.js binds them to the user.
// `span` is the time in view, counted from the start of each panel's current step.

const NARROWEST_NS = 200;
const MOST_OUTLINED = 32;
const PHONE_PX = 560;

class TimelineView {
  shift = 0; // of the current step from the typical one
  byStream = false;
  narrow = false;
  selected = null;
  evidence = [];
  pending = null;
  span = [0, NARROWEST_NS];

  constructor(figure, data) {
    this.find = (selector) => figure.querySelector(selector);
    this.figure = figure;
    this.traces = data.map(unpackTrace);
    this.fixes = selectAll("[name=fix]", figure);
    this.search = new Search(this);
    this.find(".legend").append(...legendEntries(this.traces));
    this.find(".waiting").remove();
    this.rearrange();
    this.unit = timeUnit(this.longestStep());
    this.fitStep();
  }

  async start() {
    await this.pending;
    listenToControls(this);
    listenToKeys(this);
    new Gestures(this).listen();
    new ResizeObserver(() => this.find(".stage").clientWidth !== this.stageWidth && this.rearrange()).observe(this.figure);
  }

  // Lays the rows out again, for the controls and the width as they now are.
  rearrange(byStream = this.byStream) {
    this.byStream = byStream;
    this.stageWidth = this.find(".stage").clientWidth;
    this.narrow = this.stageWidth < PHONE_PX;
    this.margin = this.narrow ? PHONE_MARGIN : MARGIN;
    this.plotWidth = Math.max(100, this.stageWidth - this.margin.l - this.margin.r);
    this.idle = this.find("[name=idle]").checked;
    this.edges = this.find("[name=edges]").checked;
    this.critical = this.find("[name=critical]").checked;
    this.ticks = this.fixes.reduce((bits, box, bit) => bits | (box.checked << bit), 0);
    this.layout = arrange(this.traces, this);
    this.find(".labels").replaceChildren(...rowLabels(this.layout, this.narrow));
    this.find("[data-action=engines]").setAttribute("aria-pressed", !byStream);
    this.find("[data-action=streams]").setAttribute("aria-pressed", byStream);
    const predicted = this.layout.panels.at(-1).source;
    if (this.fixes.length) this.find(".fixes output").textContent = `→ ${duration(predicted.timeMs * 1e6)}`;
    if (this.selected?.recorded) this.select(predicted.twins.get(this.selected.recorded));
    this.draw();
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

  width() {
    return this.span[1] - this.span[0];
  }

  widest() {
    return 4 * Math.max(...this.traces.map((trace) => trace.steps.at(-1)[1]));
  }

  everything() {
    const edge = (panel, step, side) => panel.source.steps.at(step)[side] - this.zero(panel);
    const { panels } = this.layout;
    return [Math.min(...panels.map((panel) => edge(panel, 0, 0))), Math.max(...panels.map((panel) => edge(panel, -1, 1)))];
  }

  // Whether the view is this stretch, give or take its padding.
  shows([from, to]) {
    return this.span[0] <= from && this.span[1] >= to && this.width() < 1.05 * (to - from);
  }

  inView(item, panel = placeOf(this.layout, item)[0]?.panel) {
    return Boolean(panel) && item.end - this.zero(panel) >= this.span[0] && item.start - this.zero(panel) <= this.span[1];
  }

  edgesInView(panel) {
    const [from, to] = this.span.map((time) => time + this.zero(panel));
    return panel.source === panel.trace ? panel.trace.edges.filter(([source, target]) => target.start >= from && source.end <= to) : [];
  }

  fades(item) {
    if (item.type !== "op") return false;
    return this.search.misses(item.recorded ?? item) || (this.critical && !item.recorded && !item.critical);
  }

  // Changes within one frame share one drawing.
  draw() {
    this.figure.setAttribute("aria-busy", true);
    this.pending ??= new Promise((resolve) => setTimeout(resolve)).then(async () => {
      this.pending = null;
      updateControls(this);
      this.find(".outlined").hidden = !this.evidence.some((item) => this.inView(item));
      const { data, layout } = plotOf(this);
      await Plotly.react(this.find(".plot"), data, layout, { displayModeBar: false, doubleClick: false, showTips: false });
      this.figure.setAttribute("aria-busy", this.pending !== null);
    });
  }

  show(from, to, padding = 0) {
    const length = Math.max(to - from, NARROWEST_NS) * (1 + 2 * padding);
    this.span = [(from + to - length) / 2, (from + to + length) / 2];
    this.draw();
  }

  setShift(shift) {
    this.shift = shift;
    const [trace] = this.traces;
    const [index, count] = [this.stepIndex(trace), trace.steps.length];
    const remark = index === trace.typical ? " (typical)" : index === trace.slowest ? " (slowest)" : "";
    this.find("[data-action=step]").textContent = count > 1 ? `Step ${figures(index + 1, 0)} of ${figures(count, 0)}${remark}` : "Whole window";
  }

  fitStep(shift = this.shift) {
    this.setShift(shift);
    this.show(0, this.longestStep(), 0.015);
  }

  // Opens a step of the first trace.
  openStep(index) {
    this.select(null);
    this.fitStep(index - this.traces[0].typical);
  }

  // Panels line up at the current step, so whatever the user goes to must be in it. The view stays where it was.
  follow(panel, time, instance = -1) {
    const [start, end] = this.stepOf(panel);
    if (instance < 0 && time >= start && time < end) return;
    const { steps } = panel.source;
    const next = instance < 0 ? steps.findIndex((step) => time < step[1]) : instance;
    const index = next < 0 ? steps.length - 1 : next;
    if (index === this.stepIndex(panel.trace)) return;
    this.setShift(index - panel.trace.typical);
    this.span = this.span.map((edge) => edge + start - this.zero(panel));
  }

  // For moves by hand, which may leave the current step altogether.
  roam(from, to) {
    this.show(from, to);
    const [panel] = this.layout.panels;
    if (to < 0 || from > this.longestStep()) this.follow(panel, (from + to) / 2 + this.zero(panel));
  }

  fitAll() {
    const [from, to] = this.everything();
    this.show(from, to, 0.01);
  }

  zoom(factor, centre = (this.span[0] + this.span[1]) / 2) {
    const bounded = Math.min(factor, Math.max(1, this.widest() / this.width()));
    const [from, to] = this.span.map((time) => centre + (time - centre) * bounded);
    this.roam(from, to);
  }

  pan(share) {
    this.roam(this.span[0] + share * this.width(), this.span[1] + share * this.width());
  }

  scrollIntoView() {
    this.figure.scrollIntoView({ block: "start" });
    this.focus();
  }

  focus() {
    this.find(".stage").focus({ preventScroll: true });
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
    this.select(null);
    this.evidence = rows.sort((a, b) => a.start - b.start).slice(0, MOST_OUTLINED);
    const cut = rows.length > MOST_OUTLINED;
    const [from, to] = cut || apart ? [rows[0].start, Math.max(...this.evidence.map((row) => row.end))] : evidence.span;
    const what = cut ? "Outlined: the beginning of the evidence for " : "Outlined: the evidence for ";
    this.find(".outlined").replaceChildren(what, element("b", "", evidence.title));
    this.follow(panel, (from + to) / 2);
    this.show(from - this.zero(panel), to - this.zero(panel), 0.08);
  }

  // Selecting nothing also ends the outline of a finding.
  select(item, panel = placeOf(this.layout, item)[0]?.panel) {
    this.selected = item && panel ? item : null;
    if (!this.selected) this.evidence = [];
    const go = (other) => {
      this.focus(); // the link is about to be replaced
      if (other) this.reveal(other);
      else this.select(null);
    };
    this.find(".selection").replaceChildren(...(this.selected ? detailsOf(item, panel.trace, this.zero(panel), go) : []));
    this.draw();
  }

  // The details stick to the bottom of the window, where they may hide the very row that they describe.
  uncover(row) {
    const bottom = this.find(".stage").getBoundingClientRect().top + row.top + row.height + 8;
    const details = this.find(".selection");
    if (details.hasChildNodes()) scrollBy(0, Math.max(0, bottom - details.getBoundingClientRect().top));
    scrollBy(0, Math.min(0, bottom - row.height - 16));
  }

  // Selects a bar, and brings it into view at a size that can be seen.
  reveal(item, fit = false) {
    const [row] = placeOf(this.layout, item);
    if (!row) return;
    const wholeStep = this.shows([0, this.longestStep()]);
    this.follow(row.panel, item.start, (item.recorded ?? item).instance);
    if (wholeStep) this.fitStep();
    const [start, end] = [item.start - this.zero(row.panel), item.end - this.zero(row.panel)];
    const length = Math.min(this.width(), 150 * Math.max(end - start, NARROWEST_NS));
    if (fit) this.show(start, end, 0.5);
    else if (!this.inView(item) || length < this.width()) this.show(start - length / 2, start + length / 2);
    this.select(item);
    this.uncover(row);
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

  // The time under a pointer, and the nearest bar within `reachPx`, or else the idle stretch.
  pointed({ clientX, clientY }, reachPx = 3) {
    const frame = this.find(".plot").getBoundingClientRect();
    const [x, y] = [clientX - frame.left - this.margin.l, clientY - frame.top];
    const pixel = this.width() / this.plotWidth;
    const time = this.span[0] + x * pixel;
    const row = x >= 0 && this.layout.rows.find((row) => row.bars && y >= row.top && y < row.top + row.height);
    if (!row) return { time };
    const at = time + this.zero(row.panel);
    const distance = ({ item }) => Math.max(item.start - at, at - item.end, 0);
    const near = [...barsBetween(row.bars, at - reachPx * pixel, at + reachPx * pixel)].filter((bar) => {
      const [top, bottom] = levelSpan(row, bar);
      return y >= top && y <= bottom + 1;
    });
    const [bar] = near.sort((a, b) => distance(a) - distance(b));
    return { time, row, item: bar ? bar.item : this.idle && row.idle ? idleAt(row, at) : undefined };
  }
}
