// Turns the data of reports/timeline.py into rows of bars. Times are nanoseconds from the start of the window.

const HEIGHTS = { title: 30, device: 22, level: 17, calls: 20, lane: 26, concurrent: 7, path: 16, gap: 3 };
const MOST_LEVELS = { range: 4, op: 8 };
const KIND_NAMES = { h2d: "upload", d2h: "download", d2d: "device copy", p2p: "peer copy", h2h: "host copy" };

const toneOf = (lane) => lane.replaceAll(" ", "_");

function unpackTable(columns, type) {
  const { start, length, ...others } = columns;
  const names = Object.keys(others);
  let time = 0;
  return start.map((step, index) => {
    time += step;
    const item = { type, start: time, end: time + length[index] };
    for (const name of names) {
      const column = others[name];
      item[name] = column.words ? column.words[column.codes[index]] : column[index];
    }
    return item;
  });
}

function unpackTrace(data) {
  const trace = { ...data, replays: [] };
  for (const [table, type] of [["ops", "op"], ["calls", "call"], ["ranges", "range"], ["idle", "idle"], ["path", "path"]]) {
    trace[table] = unpackTable(data[table], type);
  }
  const labels = new Map();
  for (const op of trace.ops) {
    const isKernel = ["kernel", "communication", "graph"].includes(op.kind);
    if (isKernel && !labels.has(op.name)) labels.set(op.name, bareName(op.name) || op.kind);
    op.label = isKernel ? labels.get(op.name) : (KIND_NAMES[op.kind] ?? op.kind.replace("_", " "));
    op.name = (isKernel && op.name) || op.label;
    op.tone = toneOf(data.tracks[op.track].lane);
    op.call = trace.calls[op.call];
    op.waited_for = trace.ops[op.waited_for];
    if (op.call) (op.call.ops ??= []).push(op);
  }
  for (const call of trace.calls) call.label = call.name;
  for (const range of trace.ranges) Object.assign(range, { label: range.name, tone: "range" });
  for (const stretch of trace.idle) Object.assign(stretch, { label: stretch.cause, tone: data.causes[stretch.cause] });
  for (const part of trace.path) {
    part.label = KIND_NAMES[part.resource] ?? part.resource;
    part.tone = data.lanes.includes(part.label) ? toneOf(part.label) : "range";
  }
  trace.edges = data.edges.map((pair) => pair.map((index) => trace.ops[index]));
  return trace;
}

// The prediction for these ticks. Each of its operations is the twin of a recorded one.
function replayOf(trace, ticks) {
  const build = (prediction) => {
    const twins = new Map();
    const ops = unpackTable(prediction.ops, "op").map(({ start, end, op }) => {
      const recorded = trace.ops[op];
      const { type, track, name, label, tone, bytes } = recorded;
      const twin = { type, start, end, track, name, label, tone, bytes, recorded };
      twins.set(recorded, twin);
      return twin;
    });
    return { ...prediction, ops, twins };
  };
  return (trace.replays[ticks] ??= build(trace.predictions[ticks]));
}

// Gives bars that run at the same time their own levels. `reach` is the latest end so far, for binary search.
function stacked(items, mostLevels = 1) {
  items.sort((a, b) => a.start - b.start || b.end - a.end);
  const bars = [];
  let ends = [];
  const latest = [];
  let cluster = 0;
  let reach = -Infinity;
  const close = () => {
    for (; cluster < bars.length; cluster++) bars[cluster].levels = ends.length;
    ends = [];
  };
  for (const item of items) {
    // A kernel may begin just before the one ahead of it ends. That is no concurrency worth a level.
    const begins = item.start + (item.type === "op" ? (item.end - item.start) / 20 : 0);
    if (begins >= reach) close();
    let level = ends.findIndex((end) => end <= begins);
    if (level < 0 && ends.length === mostLevels && item.type === "range") continue;
    if (level < 0) level = Math.min(ends.length, mostLevels - 1);
    ends[level] = Math.max(ends[level] ?? -Infinity, item.end);
    reach = Math.max(reach, item.end);
    if (latest[level]?.item.end < item.end) latest[level].until = Math.min(latest[level].until, item.start);
    bars.push((latest[level] = { item, level, levels: 1, reach, until: item.end }));
  }
  close();
  return bars;
}

function depthOf(bars) {
  return bars.reduce((most, bar) => Math.max(most, bar.levels), 0);
}

function firstReaching(bars, time) {
  let [low, high] = [0, bars.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (bars[middle].reach < time) low = middle + 1;
    else high = middle;
  }
  return low;
}

function* barsBetween(bars, from, to) {
  for (let at = firstReaching(bars, from); at < bars.length && bars[at].item.start <= to; at++) {
    if (bars[at].item.end >= from) yield bars[at];
  }
}

function summed(other, key, tone) {
  const shares = other.shares[key];
  return shares ? [{ start: other.start, width: other.width, shares, tone }] : [];
}

function hostRows(trace) {
  return trace.threads.flatMap((name, thread) => {
    const ranges = stacked(trace.ranges.filter((range) => range.thread === thread), MOST_LEVELS.range);
    const calls = stacked(trace.calls.filter((call) => call.thread === thread));
    const bins = summed(trace.otherCalls, thread, "host_submit");
    const depth = depthOf(ranges);
    for (const bar of ranges) bar.levels = depth;
    /** @type {Row[]} */
    const rows = trace.threads.length > 1 ? [{ heading: name, height: HEIGHTS.device }] : [];
    if (depth) rows.push({ label: "ranges", bars: ranges, height: depth * HEIGHTS.level });
    if (calls.length || bins.length) rows.push({ label: "host calls", bars: calls, bins, height: HEIGHTS.calls });
    return rows;
  });
}

function deviceRows(trace, source, byStream) {
  const opsOfTrack = trace.tracks.map(() => []);
  for (const op of source.ops) opsOfTrack[op.track].push(op);
  const devices = [...new Set(trace.tracks.map((track) => track.device))];
  const keyOf = (track) => (byStream ? track.label : track.lane);
  return devices.flatMap((device) => {
    const tracks = trace.tracks.map((track, index) => ({ ...track, index })).filter((track) => track.device === device);
    const keys = new Set(byStream ? tracks.map(keyOf) : trace.lanes);
    const rows = [...keys].flatMap((key) => {
      const members = tracks.filter((track) => keyOf(track) === key);
      if (!members.length) return [];
      const bars = stacked(members.flatMap((track) => opsOfTrack[track.index]), MOST_LEVELS.op);
      const bins = members.flatMap((track) => summed(source.otherOps, track.index, toneOf(track.lane)));
      const idle = source === trace && stacked(trace.idle.filter((gap) => gap.device === device && gap.lane === key));
      const minor = members.every((track) => track.minor);
      const idleBins = Object.entries(trace.causes).flatMap(([cause, tone]) => summed(trace.otherIdle, `${device}/${key}/${cause}`, tone));
      const height = Math.max(keys.size > 12 ? HEIGHTS.calls : HEIGHTS.lane, depthOf(bars) * HEIGHTS.concurrent);
      return [{ label: key, bars, bins, idle, idleBins, minor, height }];
    });
    const named = devices.length > 1 || (source === trace && trace.threads.length > 1);
    return named ? [{ heading: trace.devices[device] ?? `GPU ${device}`, height: HEIGHTS.device }, ...rows] : rows;
  });
}

// The figure from top to bottom: a panel for each trace, then one for the last trace's prediction.
function arrange(traces, { byStream, critical, ticks }) {
  const panels = traces.map((trace) => ({ trace, source: trace, title: trace.title }));
  const last = traces.at(-1);
  if (last.predictions.length) panels.push({ trace: last, source: replayOf(last, ticks), title: "Predicted" });
  const rows = [];
  let top = 0;
  for (const panel of panels) {
    const { trace, source } = panel;
    const made = (source.rows ??= {});
    /** @type {Row[]} */
    const own = [{ title: true, height: HEIGHTS.title }];
    if (source === trace) own.push(...(made.host ??= hostRows(trace)));
    own.push(...(made[byStream] ??= deviceRows(trace, source, byStream)));
    if (source === trace && critical) {
      own.push({ label: "critical path", bars: (made.path ??= stacked(trace.path)), height: HEIGHTS.path });
    }
    panel.top = top + HEIGHTS.title;
    for (const row of own) {
      rows.push({ ...row, panel, top });
      top += row.height + (row.bars ? HEIGHTS.gap : 0);
    }
    panel.bottom = top;
    top += 4;
  }
  return { panels, rows, height: top };
}

// The row and the bar that show an item, or an empty list.
function placeOf(layout, item) {
  for (const row of layout.rows) {
    if (!item || row.bars?.[0]?.item.type !== item.type) continue;
    for (const bar of barsBetween(row.bars, item.start, item.start)) if (bar.item === item) return [row, bar];
  }
  return [];
}

function levelSpan(row, bar) {
  const height = row.height / bar.levels;
  const top = row.top + bar.level * height;
  return [top, top + height - (bar.levels > 1 ? 1 : 0)];
}
