// The words around a timeline: row labels, the legend, and what is known of a bar.

const CALL_TONES = {
  host_submit: "submitting", host_wait: "waiting", host_copy: "blocking copy",
  host_memory: "allocating or loading", unexplained: "other",
};

const FRAME_TONES = { frame_own: "your code", frame_library: "a library", frame_blocked: "not running" };

function rowLabels(layout, narrow) {
  return layout.rows.map((row) => {
    const above = narrow && row.bars;
    const text = row.title ? row.panel.title : (row.heading ?? row.label);
    const label = element("span", row.title ? "title" : row.heading ? "heading" : above ? "above" : "", text);
    const [top, height] = above ? [row.top - HEIGHTS.label, HEIGHTS.label] : [row.top, row.height];
    Object.assign(label.style, { top: `${top}px`, height: `${height}px`, lineHeight: `${height + (row.title ? 6 : 0)}px` });
    return label;
  });
}

function legendEntries(traces) {
  const entry = (tone, text, className) => {
    const swatch = element("i", className);
    swatch.style.setProperty("--tone", `var(--${tone})`);
    return element("span", "", swatch, text);
  };
  const distinct = (table, key) => [...new Set(traces.flatMap((trace) => [...new Set(trace[table].map((item) => item[key]))]))];
  const called = distinct("calls", "tone");
  const summedCauses = traces.flatMap((trace) => Object.keys(trace.otherIdle.shares).map((key) => key.split("/")[2]));
  const partCauses = traces.flatMap(causesOfParts);
  const groups = {
    GPU: traces[0].lanes.filter((lane) => distinct("tracks", "lane").includes(lane)).map((lane) => entry(toneOf(lane), lane)),
    Host: Object.entries(CALL_TONES).filter(([tone]) => called.includes(tone)).map(([tone, text]) => entry(tone, text)),
    Function: Object.entries(FRAME_TONES).filter(([tone]) => distinct("functions", "tone").includes(tone)).map(([tone, text]) => entry(tone, text)),
    Idle: [...new Set([...distinct("idle", "cause"), ...partCauses, ...summedCauses])].sort().map((cause) => entry(traces[0].causes[cause], cause, "idle")),
  };
  return Object.entries(groups).flatMap(([name, entries]) => (entries.length ? [element("p", "", element("b", "", name), ...entries)] : []));
}

function siteFacts(site, name = "Source") {
  if (!site) return [["Source", "This trace has no source line for the call."]];
  const parts = [placeText(site), site.function && `in ${site.function}`].filter(Boolean).join(" ");
  return [
    (parts || site.code) && [name, parts, " ", site.code ? element("code", "", site.code) : ""],
    (site.operator || site.library_frame) && ["Through", site.operator || site.library_frame],
  ];
}

function opFacts(item, trace, link) {
  const op = item.recorded ?? item;
  const track = trace.tracks[op.track];
  const length = item.end - item.start;
  const rate = length > 0 ? ` at ${figures(op.bytes / length)} GB/s` : "";
  const stream = item.moved ? "a new stream" : op.stream !== null && `stream ${op.stream}`;
  const memory = item.pinned ? "pinned" : op.host_memory;
  const facts = [
    ["Where", [trace.devices[track.device], track.lane, track.process && `pid ${track.process}`, stream].filter(Boolean).join(" · ")],
    op.name !== op.label && ["Full name", element("code", "long", op.name)],
    op.bytes && ["Size", `${size(op.bytes)}${rate}${memory ? `, ${memory} host memory` : ""}`],
    op.blocks && ["Size", `${op.blocks.toLocaleString("en-US")} blocks${op.block_threads ? ` of ${op.block_threads} threads` : ""}`],
    op.placed && ["Timing", "Its usual share of a graph launch that was timed whole."],
  ];
  const captured = trace.sites[op.capture_site];
  if (captured) facts.push(...siteFacts(captured, "Captured at"));
  if (op.call) {
    const [source, through] = siteFacts(trace.sites[op.call.site], captured ? "Replayed at" : "Source");
    facts.push(["Launched by", link(op.call), ` on ${trace.threads[op.call.thread]}`], source, !captured && through);
  }
  if (op.cause) {
    const wait = op.waited_ns > 0 ? `, for ${duration(op.waited_ns)}` : "";
    const blocker = op.waited_for ? [": ", link(op.waited_for)] : [];
    facts.push([item.recorded ? "Why it waited, as recorded" : "Why it waited", op.cause + wait, ...blocker]);
  }
  if (op.critical && !item.recorded) facts.push(["Critical path", "It is on the critical path."]);
  return facts;
}

function idleFacts({ stretch, cause, call, length }, link) {
  const whole = length < stretch.length && ["Whole stretch", `${duration(stretch.length)} idle, mostly: ${stretch.cause}`];
  return [["Engine", stretch.lane], ["Why it was idle", cause, ...(call ? [": ", link(call)] : [])], whole];
}

function factsOf(item, trace, link) {
  if (item.type === "op") return opFacts(item, trace, link);
  if (item.type === "idle") return idleFacts(item, link);
  if (item.type === "slice") return [["Matches", `${counted(item.count, "run")}, ${duration(item.time_ns)} in all, not drawn one by one`]];
  if (item.type === "path") return [["Critical path", item.label]];
  const facts = [["Thread", trace.threads[item.thread]]];
  if (item.type === "call") facts.push(...siteFacts(trace.sites[item.site]), item.result && ["Result", `code ${item.result}`]);
  if (item.type === "function") {
    facts.push(
      ["Mostly at", placeText(item), " ", element("code", "", item.code.trim())],
      ["GPU idle meanwhile", duration(item.waited_ns)],
      item.cause && ["Cause", item.cause],
    );
  }
  if (item.ops) facts.push(["Launched", link(item.ops[0]), item.ops.length > 1 ? ` and ${item.ops.length - 1} more` : ""]);
  return facts;
}

function headingOf(item) {
  return `${item.recorded ? "Predicted: " : item.type === "idle" ? "Idle: " : ""}${item.label}`;
}

// `go` takes another item to show, or nothing to close the details.
function detailsOf(item, trace, zero, go) {
  const link = (other) => {
    const button = element("button", "link", shortened(other.label, 60));
    button.addEventListener("click", () => go(other));
    return button;
  };
  const facts = [["Time", `${duration(item.end - item.start)}, from ${duration(item.start - zero)}`], ...factsOf(item, trace, link)];
  const rows = facts.filter(Boolean).flatMap(([name, ...value]) => [element("dt", "", name), element("dd", "", ...value)]);
  const close = element("button", "close", "×");
  close.setAttribute("aria-label", "Close the details");
  close.addEventListener("click", () => go());
  return [close, element("h3", "", headingOf(item)), element("dl", "facts", ...rows)];
}

function tooltipOf(item) {
  const extra = item.bytes ? ` · ${size(item.bytes)}` : "";
  return [element("b", "", shortened(headingOf(item), 110)), element("br"), duration(item.end - item.start) + extra];
}
