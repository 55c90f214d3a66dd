// Draws what is in view. All bars of one colour are one Plotly trace, and thin bars are summed into
// one-pixel columns whose height is the busy share, so a drawing costs the same at any zoom.

const MARGIN = { l: 148, r: 14, t: 0, b: 26 };
const PHONE_MARGIN = { l: 12, r: 12, t: 0, b: 26 };
const TICK_PX = 80;
const LETTER_PX = 6.3;
const THIN_PX = 3;
const SEAMED_PX = 10;
const TITLE_PX = 72;
const MOST_ARROWS = 600;

class Sketch {
  constructor(view, widthPx) {
    this.from = view.span[0];
    this.to = view.span[1];
    this.scale = view.unit[0];
    this.pixel = (this.to - this.from) / widthPx;
    this.widthPx = widthPx;
    this.colour = palette();
    this.layers = new Map();
  }

  layer(key, order, style) {
    if (!this.layers.has(key)) this.layers.set(key, { order, trace: { x: [], y: [], hoverinfo: "skip", ...style() } });
    return this.layers.get(key).trace;
  }

  // Far-away coordinates lose precision in SVG.
  x(time) {
    const span = this.to - this.from;
    return Math.min(Math.max(time, this.from - span), this.to + span) / this.scale;
  }

  rectangle(trace, start, end, top, bottom) {
    const [left, right] = [this.x(start), this.x(end)];
    trace.x.push(left, right, right, left, left, null);
    trace.y.push(top, top, bottom, bottom, top, null);
  }

  fill(tone, opacity, order = 2) {
    return this.layer(`${tone} ${opacity} ${order}`, order, () => ({
      name: tone, mode: "lines", fill: "toself", fillcolor: translucent(this.colour(tone), opacity),
      line: { width: 0, simplify: false },
    }));
  }

  stroke(name, tone, width, dash = "solid") {
    return this.layer(name, 5, () => ({ name, mode: "lines", line: { color: this.colour(tone), width, dash, simplify: false } }));
  }

  label(text, tone, start, end, y) {
    const [left, right] = [Math.max(start, this.from), Math.min(end, this.to)];
    const letters = Math.floor(((right - left) / this.pixel - 6) / LETTER_PX);
    if (letters < Math.min(text.length, 6)) return;
    const trace = this.layer(`text ${tone}`, 3, () => ({
      name: "labels", mode: "text", text: [], textfont: { color: this.colour(tone), size: 11 },
    }));
    trace.x.push(this.x((left + right) / 2));
    trace.y.push(y);
    trace.text.push(plotlyText(shortened(text, letters)));
  }

  arrow(name, tone, dash, [x0, y0], [x1, y1]) {
    if (Math.max(x0, x1) < this.from || Math.min(x0, x1) > this.to) return;
    const trace = this.layer(name, 6, () => ({
      name, mode: "lines+markers", line: { color: this.colour(tone), width: 1.3, dash },
      marker: { color: this.colour(tone), symbol: "arrow", angleref: "previous", size: [] },
    }));
    trace.x.push(this.x(x0), this.x(x1), null);
    trace.y.push(y0, y1, null);
    trace.marker.size.push(0, 9, 0);
  }

  traces() {
    return [...this.layers.values()].sort((a, b) => a.order - b.order).map((layer) => layer.trace);
  }
}

// Sums thin bars into columns of one pixel.
class Columns {
  constructor(sketch) {
    this.sketch = sketch;
    this.covers = new Map();
  }

  add(tone, opacity, start, end, share = 1) {
    const { from, pixel, widthPx } = this.sketch;
    const key = `${tone} ${opacity}`;
    if (!this.covers.has(key)) this.covers.set(key, { tone, opacity, cover: new Float32Array(widthPx) });
    const { cover } = this.covers.get(key);
    const [left, right] = [(start - from) / pixel, (end - from) / pixel + 1e-6];
    for (let at = Math.max(0, Math.floor(left)); at < Math.min(right, widthPx); at++) {
      cover[at] += share * (Math.min(right, at + 1) - Math.max(left, at));
    }
  }

  addBins(bins, opacity, zero) {
    const { from, to } = this.sketch;
    for (const { start, width, shares, tone } of bins ?? []) {
      const first = Math.max(0, Math.floor((from + zero - start) / width));
      for (let at = first; at < shares.length && start + at * width - zero < to; at++) {
        const left = start + at * width - zero;
        if (shares[at]) this.add(tone, opacity, left, left + width, shares[at] / 100);
      }
    }
  }

  // Leaves each column to the colour that covers most of it.
  keepLargest() {
    const covers = [...this.covers.values()].map(({ cover }) => cover);
    for (let at = 0; at < this.sketch.widthPx; at++) {
      const largest = covers.reduce((best, cover) => (cover[at] > best[at] ? cover : best), covers[0]);
      for (const cover of covers) if (cover !== largest) cover[at] = 0;
    }
  }

  // The least height keeps a lone thin bar visible.
  draw(top, bottom, least, order) {
    const { sketch } = this;
    const heightOf = (cover) => (cover > 0 ? Math.round((bottom - top) * Math.min(1, Math.max(least, cover))) : 0);
    for (const { tone, opacity, cover } of this.covers.values()) {
      for (let at = 0, next; at < cover.length; at = next) {
        const height = heightOf(cover[at]);
        for (next = at + 1; next < cover.length && heightOf(cover[next]) === height; ) next++;
        const [start, end] = [at, next].map((column) => sketch.from + column * sketch.pixel);
        if (height) sketch.rectangle(sketch.fill(tone, opacity, order), start, end, bottom - height, bottom);
      }
    }
  }
}

function drawIdle(sketch, row, zero) {
  const bottom = row.top + row.height;
  const columns = new Columns(sketch);
  const stretches = [...barsBetween(row.idle, sketch.from + zero, sketch.to + zero)].map((bar) => bar.item);
  const detailed = (stretch) => !row.minor && stretch.length > SEAMED_PX * sketch.pixel;
  for (const item of stretches.flatMap((stretch) => (detailed(stretch) ? partsOf(row.panel.trace, stretch) : [stretch]))) {
    const [start, end] = [item.start - zero, item.end - zero];
    if (end < sketch.from || start > sketch.to) continue;
    if (end - start < 2 * sketch.pixel) {
      columns.add(item.tone, 0.12, start, end);
      continue;
    }
    sketch.rectangle(sketch.fill(item.tone, row.minor ? 0.35 : 0.9, 1), start, end, bottom - 2.5, bottom);
    if (row.minor) continue;
    sketch.rectangle(sketch.fill(item.tone, 0.12, 1), start, end, row.top, bottom);
    const middle = (Math.max(start, sketch.from) + Math.min(end, sketch.to)) / 2 + zero;
    const covered = () => [...barsBetween(row.bars, middle, middle)].length; // by work from outside the window
    if (end - start > 90 * sketch.pixel && !covered()) sketch.label(item.label, "muted", start, end, row.top + row.height / 2 - 1);
  }
  if (row.minor) return;
  columns.addBins(row.idleBins, 0.12, zero);
  columns.keepLargest();
  columns.draw(row.top, bottom, 1, 1);
}

function drawRow(sketch, row, zero, view) {
  const columns = new Columns(sketch);
  const faint = 0.22;
  for (const bar of barsBetween(row.bars, sketch.from + zero, sketch.to + zero)) {
    const { item } = bar;
    const [start, end] = [item.start - zero, item.end - zero];
    const opacity = view.fades(item) ? faint : 1;
    if (end - start < THIN_PX * sketch.pixel && !(item.type === "range" && bar.levels > 1)) {
      columns.add(item.tone, opacity, start, end);
    } else if (end - start >= sketch.pixel / 2) {
      const [top, bottom] = levelSpan(row, bar);
      const seamed = end - start > SEAMED_PX * sketch.pixel;
      const drawnEnd = seamed ? Math.max(bar.until - zero, (start + end) / 2) - sketch.pixel : end;
      // A narrow bar shares its first and last pixel with its neighbours.
      if (!seamed && opacity === 1 && bar.levels === 1) columns.add(item.tone, opacity, start, end);
      sketch.rectangle(sketch.fill(item.tone, opacity), start, drawnEnd, top, bottom);
      const ink = opacity < 1 ? "muted" : item.tone === "range" ? "text" : `on-${isDark(sketch.colour(item.tone)) ? "dark" : "light"}`;
      if (bottom - top >= 11.5) sketch.label(item.label, ink, start, end, (top + bottom) / 2);
    }
  }
  columns.addBins(row.bins, view.search.found ? faint : 0.6, zero);
  columns.draw(row.top, row.top + row.height, 0.2, 2);
}

function isDark(colour) {
  const [red, green, blue] = [1, 3, 5].map((at) => (parseInt(colour.slice(at, at + 2), 16) / 255) ** 2.2);
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue < 0.19;
}

function drawOverlays(sketch, view) {
  const { panels } = view.layout;
  const boxOf = (item) => {
    const [row, bar] = placeOf(view.layout, item);
    return row && [item.start - view.zero(row.panel), item.end - view.zero(row.panel), ...levelSpan(row, bar)];
  };
  const outline = (item, trace) => {
    const box = boxOf(item);
    if (box && box[1] >= sketch.from && box[0] <= sketch.to) sketch.rectangle(trace, ...box);
  };
  const link = (name, dash, source, target) => {
    const [from, to] = [boxOf(source), boxOf(target)];
    if (!from || !to) return;
    const leaves = source.type === "call" ? from[0] : from[1];
    sketch.arrow(name, "text", dash, [leaves, (from[2] + from[3]) / 2], [to[0], (to[2] + to[3]) / 2]);
  };
  for (const panel of view.edges ? panels : []) {
    for (const [source, target] of view.edgesInView(panel).slice(0, MOST_ARROWS)) link("edges", "solid", source, target);
  }
  for (const item of view.evidence) outline(item, sketch.stroke("evidence", "text", 1.5));
  const { selected } = view;
  if (!selected) return;
  const idleRow = selected.type === "idle" && view.layout.rows.find((row) => row.idle?.some((bar) => bar.item === selected.stretch));
  if (idleRow) {
    const zero = view.zero(idleRow.panel);
    sketch.rectangle(sketch.stroke("selected", "text", 1.5), selected.start - zero, selected.end - zero, idleRow.top, idleRow.top + idleRow.height);
  }
  const recorded = selected.recorded ?? selected;
  for (const item of [recorded, panels.at(-1).source.twins?.get(recorded)]) outline(item, sketch.stroke("selected", "text", 2.5));
  if (recorded.call) link("launch", "dot", recorded.call, recorded);
  for (const op of recorded.ops?.slice(0, 20) ?? []) link("launch", "dot", recorded, op);
  if (recorded.waited_for) link("waited", "solid", recorded.waited_for, recorded);
}

// Veils what lies outside each panel's step, so that steps of different lengths can be compared at a glance.
function drawSteps(sketch, view) {
  for (const panel of view.layout.panels) {
    const [start, end] = view.stepOf(panel);
    const longest = view.longestStep();
    const onStep = sketch.from > -0.3 * longest && sketch.to < 1.3 * longest;
    if (onStep && (panel.source !== panel.trace || view.traces.length > 1)) {
      sketch.rectangle(sketch.fill("card", 0.8, 4), -Infinity, 0, panel.top, panel.bottom);
      sketch.rectangle(sketch.fill("card", 0.8, 4), end - start, Infinity, panel.top, panel.bottom);
    }
    const bounds = sketch.stroke("step", "muted", 1, "dot");
    for (const time of [0, end - start]) {
      bounds.x.push(sketch.x(time), sketch.x(time), null);
      bounds.y.push(panel.top - 4, panel.bottom, null);
    }
    const words = duration(end - start);
    const room = (words.length * LETTER_PX + 14) * sketch.pixel;
    const titleEnd = sketch.from + (view.narrow ? TITLE_PX * sketch.pixel : 0); // on a phone the title stands in the plot
    const left = end - start - room > titleEnd ? end - start - room : Math.max(end - start, titleEnd);
    if (end - start >= sketch.from && end - start <= sketch.to) sketch.label(words, "text", left, left + room, panel.top - 9);
  }
}

// Marks the stretches of a long trace that hold sums instead of single operations, and the matches of a search in them.
function drawSummed(sketch, view) {
  for (const panel of view.layout.panels.filter(({ trace, source }) => source === trace && trace.detail)) {
    const bounds = [0, ...panel.trace.detail.flat(), panel.trace.steps.at(-1)[1]].map((time) => time - view.zero(panel));
    for (let at = 0; at < bounds.length; at += 2) {
      if (bounds[at] >= bounds[at + 1]) continue;
      sketch.rectangle(sketch.fill("muted", 0.35), bounds[at], bounds[at + 1], panel.top - 3, panel.top - 1);
      sketch.label("summed", "muted", bounds[at], bounds[at + 1], panel.top - 11);
    }
    for (const { start, end } of view.search.slicesOf(panel.trace)) {
      sketch.rectangle(sketch.fill("accent", 0.25, 4), start - view.zero(panel), end - view.zero(panel), panel.top - 3, panel.bottom);
    }
  }
}

function plotOf(view) {
  const { plotWidth: widthPx, margin } = view;
  const sketch = new Sketch(view, widthPx);
  for (const row of view.layout.rows.filter((row) => row.bars)) {
    const zero = view.zero(row.panel);
    sketch.rectangle(sketch.fill("lane", 1, 0), -Infinity, Infinity, row.top, row.top + row.height);
    if (view.idle && row.idle) drawIdle(sketch, row, zero);
    drawRow(sketch, row, zero, view);
  }
  drawSteps(sketch, view);
  drawSummed(sketch, view);
  drawOverlays(sketch, view);
  const layout = {
    width: widthPx + margin.l + margin.r,
    height: view.layout.height + margin.b,
    margin: { ...margin, autoexpand: false },
    showlegend: false,
    hovermode: false,
    dragmode: false,
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: sketch.colour("font"), color: sketch.colour("muted"), size: 11 },
    xaxis: {
      range: view.span.map((time) => time / view.unit[0]), ticksuffix: ` ${view.unit[1]}`, exponentformat: "none",
      showgrid: false, zeroline: false, ticks: "outside", tickcolor: sketch.colour("line"), tickangle: 0,
      nticks: Math.max(4, Math.floor(widthPx / TICK_PX)),
    },
    yaxis: { range: [view.layout.height, 0], visible: false, fixedrange: true },
  };
  return { data: sketch.traces(), layout };
}
