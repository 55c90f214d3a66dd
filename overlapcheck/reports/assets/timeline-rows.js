// Arranges a trace's items as rows of bars, and finds them there again.

const HEIGHTS = { title: 30, device: 22, level: 17, calls: 20, lane: 26, concurrent: 7, path: 16, gap: 3, label: 14 };
const MOST_LEVELS = { range: 4, call: 4, op: 8 };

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
  return trace.threadRows.flatMap((heading, number) => {
    const ranges = stacked(trace.ranges.filter((range) => range.row === number), MOST_LEVELS.range);
    const calls = stacked(trace.calls.filter((call) => call.row === number), MOST_LEVELS.call);
    const bins = summed(trace.otherCalls, number, "host_submit");
    const depth = depthOf(ranges);
    for (const bar of ranges) bar.levels = depth;
    /** @type {Row[]} */
    const rows = trace.threadRows.length > 1 ? [{ heading, height: HEIGHTS.device }] : [];
    if (depth) rows.push({ label: "ranges", bars: ranges, height: depth * HEIGHTS.level });
    const functions = stacked(trace.functions.filter((bar) => bar.row === number), MOST_LEVELS.call);
    if (functions.length) rows.push({ label: "host function", bars: functions, height: Math.max(HEIGHTS.calls, depthOf(functions) * HEIGHTS.concurrent) });
    const height = Math.max(HEIGHTS.calls, depthOf(calls) * HEIGHTS.concurrent);
    if (calls.length || bins.length) rows.push({ label: "host calls", bars: calls, bins, height });
    return rows;
  });
}

// The rows of each GPU: one for each engine, or one for each stream under its process.
function deviceRows(trace, source, byStream) {
  const opsOfTrack = trace.tracks.map(() => []);
  for (const op of source.ops) opsOfTrack[op.track].push(op);
  const tracks = trace.tracks.map((track, index) => ({ ...track, index, moved: byStream && source.movedTracks?.includes(index) }));
  const headingOf = ({ device, process }) => [trace.devices[device] ?? `GPU ${device}`, byStream && process && `pid ${process}`].filter(Boolean).join(" · ");
  const labelOf = (track) => (track.moved ? `new ${track.lane} stream` : byStream ? track.label : track.lane);
  const sections = groupedBy(tracks, headingOf);
  return [...sections].flatMap(([heading, ofSection]) => {
    const inOrder = byStream ? ofSection : ofSection.toSorted((a, b) => trace.lanes.indexOf(a.lane) - trace.lanes.indexOf(b.lane));
    const groups = groupedBy(inOrder, labelOf);
    const rows = [...groups].map(([label, members]) => {
      const [{ device, lane, moved }] = members;
      const bars = stacked(members.flatMap((track) => opsOfTrack[track.index]), MOST_LEVELS.op);
      const bins = members.flatMap((track) => summed(source.otherOps, track.index, toneOf(track.lane)));
      const height = Math.max(groups.size > 12 ? HEIGHTS.calls : HEIGHTS.lane, depthOf(bars) * HEIGHTS.concurrent);
      const row = { label: moved && depthOf(bars) > 1 ? `${label}s` : label, bars, bins, height };
      if (byStream || source !== trace) return row;
      const idle = stacked(trace.idle.filter((gap) => gap.device === device && gap.lane === lane));
      const idleBins = Object.entries(trace.causes).flatMap(([cause, tone]) => summed(trace.otherIdle, `${device}/${lane}/${cause}`, tone));
      return { ...row, idle, idleBins, minor: members.every((track) => track.minor) };
    });
    const named = sections.size > 1 || (source === trace && trace.threadRows.length > 1);
    return named ? [{ heading, height: HEIGHTS.device }, ...rows] : rows;
  });
}

function groupedBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

// The figure from top to bottom: a panel for each trace, then one for the last trace's prediction.
function arrange(traces, { byStream, critical, ticks, narrow }) {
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
      if (narrow && row.bars) top += HEIGHTS.label; // on a phone, labels stand above their rows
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
