// Draws the data of chart_figure(). Series differ in shape as well as in colour, and an engine keeps its own colour.

const SERIES_TONES = ["accent", "host_busy", "host_copy", "host_submit", "queue", "host"];
const SERIES_MARKERS = ["circle", "square", "diamond", "triangle-up", "cross", "hexagon"];
const SERIES_PATTERNS = ["", "/", ".", "\\", "x", "-"];
const POINT_MARKS = {
  best: { symbol: "star", tone: "good" }, unsafe: { symbol: "triangle-down", tone: "bad" },
  inconclusive: { symbol: "circle-open", tone: "warn" }, failed: { symbol: "x", tone: "bad" },
};
const MOST_BARS = 72;
const LONGEST_TICK = 14;

class ChartView {
  constructor(figure, data) {
    this.plot = figure.querySelector(".plot");
    this.data = data;
  }

  async start() {
    await this.draw();
    new ResizeObserver(() => this.plot.clientWidth !== this.width && this.draw()).observe(this.plot);
  }

  // As many labels as fit side by side, evenly spaced, and among them the best point's.
  ticks() {
    const { labels, marks } = this.data;
    const texts = labels.map((label) => shortened(label, LONGEST_TICK));
    const room = Math.max(...texts.map((text) => text.length)) * 7 + 12;
    const every = Math.ceil((labels.length * room) / Math.max(this.width - 70, room));
    const slanted = every > 1 && labels.length * 22 <= this.width - 70;
    const tickvals = [...labels.keys()].filter((at) => slanted || (at - Math.max(marks.indexOf("best"), 0)) % every === 0);
    return { tickvals, ticktext: tickvals.map((at) => plotlyText(texts[at])), tickangle: slanted ? -45 : 0 };
  }

  seriesTraces(colour) {
    const { labels, series, bars, stacked } = this.data;
    const many = labels.length * series.length > MOST_BARS;
    return series.map(({ name, values }, index) => {
      const [spare, symbol, shape] = [SERIES_TONES, SERIES_MARKERS, SERIES_PATTERNS].map((all) => all[index % all.length]);
      const color = colour(stacked[index] ?? (this.data.lanes.includes(name) ? toneOf(name) : spare)) || colour(spare);
      const look = stacked.length || (bars && !many)
        ? { type: "bar", marker: { color, pattern: { shape: many ? "" : shape, fillmode: "overlay" }, line: { width: 0 } } }
        : { mode: bars ? "markers" : "lines+markers", line: { color }, marker: { color, symbol, size: many ? 5 : 9 } };
      const hovertext = labels.map((label, at) => plotlyText(`${label} · ${name} ${values[at] === null ? "" : figures(values[at])}`));
      return { x: [...labels.keys()], y: values, name: plotlyText(name), hovertext, hoverinfo: "text", ...look };
    });
  }

  // The marks have a strip of their own above the data, so that a point with no value has one too.
  markTraces(colour) {
    const { labels, marks } = this.data;
    return Object.entries(POINT_MARKS).flatMap(([name, { symbol, tone }]) => {
      const x = [...marks.keys()].filter((at) => marks[at] === name);
      const hovertext = x.map((at) => plotlyText(`${labels[at]} · ${name}`));
      const marker = { symbol, color: colour(tone), size: name === "best" ? 13 : 9 };
      return x.length ? [{ name, x, y: x.map(() => 0), yaxis: "y2", mode: "markers", marker, hovertext, hoverinfo: "text" }] : [];
    });
  }

  draw() {
    const { labels, xTitle, yTitle, stacked } = this.data;
    const colour = palette();
    this.width = this.plot.clientWidth;
    const marks = this.markTraces(colour);
    const traces = [...this.seriesTraces(colour), ...marks];
    const padding = Math.max(0.6, labels.length / 16); // room for the outermost labels
    const layout = {
      width: this.width,
      height: 320,
      margin: { l: 52, r: 12, t: 10, b: 44 },
      showlegend: traces.length > 1,
      legend: { orientation: "h", y: 1.02, yanchor: "bottom" },
      ...(stacked.length && { barmode: "stack", bargap: labels.length > MOST_BARS ? 0 : 0.3 }),
      dragmode: false,
      hovermode: "closest",
      hoverlabel: { bgcolor: colour("card"), font: { color: colour("text") } },
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      font: { family: colour("font"), color: colour("text"), size: 12 },
      xaxis: {
        title: { text: plotlyText(xTitle) }, range: [-padding, labels.length - 1 + padding], ...this.ticks(),
        ticks: "outside", tickcolor: colour("line"), showgrid: false, zeroline: false, fixedrange: true, automargin: true,
      },
      yaxis: {
        title: { text: plotlyText(yTitle) }, domain: [0, marks.length ? 0.9 : 1], rangemode: "tozero",
        gridcolor: colour("line"), zerolinecolor: colour("line"), fixedrange: true, automargin: true,
      },
      yaxis2: { domain: [0.91, 1], range: [-1, 1], visible: false, fixedrange: true },
    };
    return Plotly.react(this.plot, traces, layout, { displayModeBar: false });
  }
}
