// Unpacks the data of reports/timeline/. Times are nanoseconds from the start of the window.

const RESOURCE_NAMES = { h2d: "upload", d2h: "download", d2d: "device copy", p2p: "peer copy", h2h: "host copy" };

const toneOf = (lane) => lane.replaceAll(" ", "_");

/** @returns {any[]} */
function unpackRows(columns) {
  const names = Object.keys(columns);
  const first = columns[names[0]];
  return (first.codes ?? first).map((_, index) => {
    const row = {};
    for (const name of names) {
      const column = columns[name];
      row[name] = column.words ? column.words[column.codes[index]] : column[index];
    }
    return row;
  });
}

function unpackTable(columns, type) {
  const items = unpackRows(columns);
  let time = 0;
  for (const item of items) {
    item.type = type;
    item.start = time += item.start;
    item.end = time + item.length;
  }
  return items;
}

function unpackTrace(data) {
  const trace = { ...data, replays: [], entries: unpackRows(data.entries) };
  trace.otherRuns = { ...data.otherRuns, runs: unpackRows(data.otherRuns.runs) };
  for (const [table, type] of [["ops", "op"], ["calls", "call"], ["ranges", "range"], ["functions", "function"], ["idle", "idle"], ["path", "path"]]) {
    trace[table] = unpackTable(data[table], type);
  }
  for (const op of trace.ops) {
    op.tone = toneOf(data.tracks[op.track].lane);
    op.call = trace.calls[op.call];
    op.waited_for = trace.ops[op.waited_for];
    if (op.call) (op.call.ops ??= []).push(op);
  }
  for (const call of trace.calls) Object.assign(call, { label: call.name, tone: data.causes[call.cause] });
  for (const range of trace.ranges) Object.assign(range, { label: range.name, tone: "range" });
  for (const bar of trace.functions) {
    bar.label = [bar.function || placeText(bar), bar.state].filter(Boolean).join(", ");
    bar.tone = bar.state ? "frame_blocked" : bar.library ? "frame_library" : "frame_own";
  }
  for (const stretch of trace.idle) Object.assign(stretch, { label: stretch.cause, tone: data.causes[stretch.cause] });
  for (const part of trace.path) {
    part.label = RESOURCE_NAMES[part.resource] ?? part.resource;
    part.tone = data.lanes.includes(part.label) ? toneOf(part.label) : "range";
  }
  trace.edges = data.edges.map((pair) => pair.map((index) => trace.ops[index]));
  return trace;
}

// The prediction for these ticks. Each of its operations is the twin of a recorded one.
function replayOf(trace, ticks) {
  const build = (prediction) => {
    const twins = new Map();
    const ops = unpackTable(prediction.ops, "op").map(({ start, end, op, pinned }) => {
      const recorded = trace.ops[op];
      const { type, track, name, label, tone, bytes } = recorded;
      const twin = { type, start, end, track, name, label, tone, bytes, recorded, pinned, moved: prediction.movedTracks.includes(track) };
      twins.set(recorded, twin);
      return twin;
    });
    return { ...prediction, ops, twins };
  };
  return (trace.replays[ticks] ??= build(trace.predictions[ticks]));
}
