"""The summary for a terminal. Every string from a trace goes through `line`, so none is read as markup or an escape."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from overlapcheck.analyzers.base.phrases import counted
from overlapcheck.analyzers.breakdown import break_down
from overlapcheck.analyzers.comparison import Outcome
from overlapcheck.analyzers.diagnosis import Diagnosis, Finding, Lane, Severity, Verdict
from overlapcheck.analyzers.headline import Headline
from overlapcheck.reports import wording
from overlapcheck.reports.aggregation import step_spans
from overlapcheck.reports.diagnosis import kernels
from overlapcheck.reports.text import percent, printable, printable_lines, shortened

WIDEST = 110
VERDICT_STYLES: dict[str, str] = {
    Verdict.HEALTHY: "bold green",
    Verdict.FIXABLE: "bold yellow",
    Verdict.UNSAFE: "bold red",
    Verdict.INCONCLUSIVE: "bold magenta",
    Outcome.FASTER: "bold green",
    Outcome.SLOWER: "bold red",
    Outcome.UNCHANGED: "bold",
}
_SEVERITY_STYLES = {Severity.ERROR: "bold red", Severity.WARNING: "bold yellow", Severity.NOTE: "bold"}
_LANE_STYLES = {Lane.UPLOAD: "blue", Lane.COMPUTE: "green", Lane.DOWNLOAD: "yellow", Lane.COMMUNICATION: "magenta"}
_NARROW, _LEAST_CELLS, _MOST_CELLS = 80, 8, 54
_BARS, _MOST_BARS = "▁▂▃▄▅▆▇█", 40
_MOST_KERNELS, _MOST_KERNELS_IN_FULL = 5, 20
_MOST_IN_FULL, _MOST_IN_BRIEF, _MOST_DEVICES, _MOST_PLACES = 5, 5, 4, 3


def terminal_report(diagnosis: Diagnosis, verbose: bool = False) -> Group:
    sections: list[Sequence[RenderableType]] = [
        [line(" · ".join(wording.context(diagnosis)), "bold")],
        list(engine_strips(diagnosis, verbose=verbose)),
        list(_about_window(diagnosis)),
        [verdict_line(diagnosis.verdict, diagnosis.headline)],
        *finding_sections(diagnosis, verbose),
        list(_top_kernels(diagnosis, verbose)),
        list(_accounts(diagnosis, verbose)),
        list(_plan(diagnosis)),
    ]
    return paragraphs(sections)


def _about_window(diagnosis: Diagnosis) -> Iterator[RenderableType]:
    rows = []
    for label, text in wording.about_window(diagnosis):
        rows.append((f"{label}:", text))
        if label == wording.STEP_TIMES and len(set(bars := _step_bars(diagnosis.window.elapsed_ms))) > 1:
            rows.append(("", f"{bars}  --html opens any step"))
    if rows:
        yield labelled(rows)


def _step_bars(times_ms: Sequence[float]) -> str:
    """A bar for each step. Where there are too many, a bar is the slowest of several."""
    heights_ms = np.array([group.max() for group in np.array_split(times_ms, min(len(times_ms), _MOST_BARS))])
    levels = np.round(heights_ms / heights_ms.max() * len(_BARS)).clip(1).astype(int)
    return "".join(_BARS[level - 1] for level in levels)


def plain_text(content: RenderableType) -> str:
    text = io.StringIO()
    Console(file=text, width=WIDEST, color_system=None, force_jupyter=False).print(content)
    return "\n".join(row.rstrip() for row in text.getvalue().splitlines())


def line(text: str, style: str = "") -> Text:
    return Text(printable(text), style=style)


def paragraphs(sections: Sequence[Sequence[RenderableType]]) -> Group:
    """Puts an empty line between the sections that have content."""
    rows = [row for section in sections if section for row in (Text(), *section)]
    return Group(*rows[1:])


def labelled(rows: Sequence[tuple[str, str]], indent: int = 0, style: str = "") -> RenderableType:
    """Labels in one column and wrapped text in the next."""
    grid = Table.grid(padding=(0, 1))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for label, text in rows:
        grid.add_row(line(label, style or "bold"), line(text, style))
    return Padding(grid, (0, 0, 0, indent), expand=False)


def verdict_line(verdict: Verdict | Outcome, headline: str) -> Text:
    parts = Headline.of(verdict, headline)
    text = line(parts)
    text.stylize(VERDICT_STYLES[verdict], 0, len(parts.label))
    return text


def typical_ns(diagnosis: Diagnosis) -> int:
    """The length of the instance that `engine_strips` draws."""
    start_ns, end_ns = _typical_span(diagnosis)
    return end_ns - start_ns


def _typical_span(diagnosis: Diagnosis) -> tuple[int, int]:
    window = diagnosis.window
    if window.typical is None or not wording.timed(diagnosis):
        return 0, 0
    start_ns, end_ns = step_spans(window.spans_ns, window.instance_ms)[window.typical]
    before_ms = window.elapsed_ms[window.typical] - window.instance_ms[window.typical] if window.elapsed_ms else 0
    return start_ns - round(max(before_ms, 0) * 1e6), end_ns  # with the time since the step before


@dataclass(frozen=True)
class _Strip:
    """One engine's row. On a narrow terminal it has fewer cells, and still shows the whole instance."""

    label: str
    ops: pl.DataFrame
    length_ns: int
    style: str
    share: str

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        ending = f" {self.share:>4}"
        count = max(_LEAST_CELLS, min(_MOST_CELLS, options.max_width - len(self.label) - len(ending)))
        edges_ns = np.linspace(0, self.length_ns, count + 1)
        own, every = _cells(self.ops.filter("in_window"), edges_ns), _cells(self.ops, edges_ns)
        cells = "".join("·" if mine == " " != other else mine for mine, other in zip(own, every, strict=True))
        yield Text.assemble(self.label, (cells, self.style), ending, no_wrap=True, overflow="crop")


def engine_strips(
    diagnosis: Diagnosis, length_ns: int | None = None, verbose: bool = False
) -> Iterator[RenderableType]:
    """A typical instance, one row an engine. `length_ns` sets the scale, so that two traces can share one."""
    timeline, (start_ns, end_ns) = diagnosis.timeline, _typical_span(diagnosis)
    if timeline is None or start_ns == end_ns:
        return
    ops = (
        diagnosis.trace.ops.select("device", "start_ns", "end_ns")[timeline.ops["op"]]
        .with_columns(lane=timeline.ops["lane"].cast(pl.String), in_window=timeline.ops["instance"] >= 0)
        .filter(pl.col("end_ns") > start_ns, pl.col("start_ns") < end_ns)
        .with_columns(pl.col("start_ns", "end_ns").clip(start_ns, end_ns) - start_ns)
        .sort("start_ns")
    )
    shown = diagnosis.devices if verbose else diagnosis.devices[:_MOST_DEVICES]
    width = max((len(engine.lane) for device in shown for engine in device.engines if engine.busy_ns), default=0)
    for device in shown:
        if len(diagnosis.devices) > 1:
            yield line(f"  {wording.device_title(device)}", "dim")
        for engine in (engine for engine in device.engines if engine.busy_ns):
            yield _Strip(
                f"  {engine.lane:{width}}  ",
                ops.filter(device=device.device, lane=str(engine.lane)),
                max(length_ns or end_ns - start_ns, 1),
                _LANE_STYLES.get(engine.lane, "cyan"),
                percent(engine.busy_ns, device.window_ns),
            )
    if len(shown) < len(diagnosis.devices):
        yield line(f"  and {counted(len(diagnosis.devices) - len(shown), 'more GPU')}; --verbose shows all", "dim")


def _cells(ops: pl.DataFrame, edges_ns: np.ndarray) -> str:
    """Shades each cell by the share of it in which the engine was busy."""
    if ops.is_empty():
        return " " * (len(edges_ns) - 1)
    ends = ops["end_ns"].cum_max().to_numpy()
    starts = np.maximum(ops["start_ns"].to_numpy(), np.concatenate([[0], ends[:-1]]))
    busy = np.cumsum(ends - starts)
    times, totals = np.column_stack([starts, ends]).ravel(), np.column_stack([busy - (ends - starts), busy]).ravel()
    shares = np.diff(np.interp(edges_ns, times, totals)) / np.diff(edges_ns)
    return "".join("█" if share > 0.7 else "▒" if share > 0.35 else "░" if share > 1e-9 else " " for share in shares)


def finding_sections(diagnosis: Diagnosis, verbose: bool) -> Iterator[list[RenderableType]]:
    """The worst findings in full, then two lines for each of the next. A warning's fix is spelled out once."""
    rest: list[Finding] = []
    shown: list[Finding] = []
    leading = wording.leading_notes(diagnosis)
    for found in wording.by_edit(diagnosis.findings):
        repeated = found.severity is Severity.WARNING and any(other.fix == found.fix for other in shown)
        minor = found.severity is Severity.NOTE and found not in leading
        if verbose or not (minor or repeated or len(shown) == _MOST_IN_FULL):
            new_example = all(other.example != found.example for other in shown)
            yield list(finding_in_full(found, wording.saving(found, diagnosis), new_example))
            shown.append(found)
        else:
            rest.append(found)
    brief: list[RenderableType] = []
    for found in rest[:_MOST_IN_BRIEF]:
        brief.append(finding_title(found, wording.saving(found, diagnosis), brief=True))
        brief.append(_indented(Text(printable(found.message), "dim", no_wrap=True, overflow="ellipsis")))
    if rest:
        more = f"{len(rest) - _MOST_IN_BRIEF:,} more; " if len(rest) > _MOST_IN_BRIEF else ""
        brief.append(line(f"{more}--verbose shows every finding in full, with its fix.", "dim"))
    yield brief


def finding_title(finding: Finding, saving: str, brief: bool = False) -> RenderableType:
    place, code = shortened(wording.place(finding.location), 160), (finding.location.code or "").strip()
    code = "" if brief else code
    fits = len(f"{finding.rule}  {place}  {code}  {saving}") <= _NARROW
    title = Text.assemble(
        (f"{finding.severity}: " if brief else "", "dim"),
        line(finding.rule, _SEVERITY_STYLES[finding.severity]),
        "  ",
        line(place, "cyan"),
        line(f"  {code}" if fits else ""),
    )
    grid = Table.grid(padding=(0, 2), expand=True)
    grid.add_column(overflow="fold", ratio=1)
    grid.add_column(justify="right", no_wrap=True)
    grid.add_row(title, line(saving, "" if brief else "bold"))
    return grid if fits or not code else Group(grid, _indented(line(shortened(code, 160))))


def finding_in_full(finding: Finding, saving: str, with_example: bool = True) -> Iterator[RenderableType]:
    yield finding_title(finding, saving)
    yield _indented(line(" · ".join(wording.qualities(finding)), "dim"))
    yield _indented(line(finding.message))
    for frame in finding.host_frames:
        words = f"{frame.share:4.0%}  {frame}  {frame.code or (frame.function if frame.file else None) or ''}"
        yield _indented(Text(printable(words.rstrip()), no_wrap=True, overflow="ellipsis"), 3)
    if finding.location.library_line:
        yield labelled([("In:", finding.location.library_line)], indent=2)
    if finding.participants:
        rows = []
        for party in finding.participants:
            rows.append((f"{party.role.capitalize()}:", wording.participant(party)))
            rows += [("", place)] if (place := wording.place_and_code(party.location)) else []
        yield labelled(rows, indent=4)
    if finding.also_at:
        places = ", ".join(str(place) for place in finding.also_at[:_MOST_PLACES])
        others = len(finding.also_at) - _MOST_PLACES
        yield labelled([("Also at:", places + (f" and {others} more" if others > 0 else ""))], indent=2)
    if wins := wording.alone(finding):
        yield labelled([("Wins:", wins)], indent=2)
    yield labelled([("Fix:", finding.fix)], indent=2)
    for code, style in zip(wording.rewritten(finding), ("red", "green"), strict=False):
        yield _indented(line(code, style), 7)
    if finding.example and with_example:
        yield _indented(line("For example:", "dim"), 7)
        yield from (_indented(Text(code, "cyan"), 7) for code in printable_lines(finding.example))
    if finding.assumptions:
        yield labelled([("Assumes:", assumption) for assumption in finding.assumptions], indent=2, style="dim")


def _indented(text: Text, indent: int = 2) -> Padding:
    return Padding(text, (0, 0, 0, indent), expand=False)


def _top_kernels(diagnosis: Diagnosis, verbose: bool) -> Iterator[RenderableType]:
    """Where compute is the limit, the kernels themselves are what is left to improve."""
    if not (verbose or diagnosis.bottleneck == "compute"):
        return
    breakdown = break_down(diagnosis)
    rows = kernels.kernel_rows(breakdown, _MOST_KERNELS_IN_FULL if verbose else _MOST_KERNELS)
    if not rows:
        return
    yield labelled([("GPU time a step:" if breakdown.steps > 1 else "GPU time:", kernels.work_shares(breakdown))])
    grid = Table.grid(padding=(0, 2))
    for _ in range(3):
        grid.add_column(justify="right", no_wrap=True)
    grid.add_column(overflow="fold")
    for share, time, runs, name, operator in rows:
        grid.add_row(
            line(share),
            line(time),
            line(f"{runs}×"),
            Text.assemble(line(name, "cyan"), line(operator and f"  {operator}", "dim")),
        )
    yield Padding(grid, (0, 0, 0, 2), expand=False)
    if advice := kernels.fusion_advice(diagnosis, breakdown):
        yield _indented(line(advice))


def _accounts(diagnosis: Diagnosis, verbose: bool) -> Iterator[RenderableType]:
    """Where the time went, and what to keep in mind."""
    rows = []
    if path := wording.critical_path(diagnosis):
        rows.append(("Critical path:", wording.shares(path, sum(ms for _, ms in path), len(path) if verbose else 4)))
    rows += _idle_rows(diagnosis, verbose) if wording.timed(diagnosis) else []
    if floor := wording.floor(diagnosis):
        rows.append(("Floor:", floor))
    if verbose and (check := wording.model_check(diagnosis)):
        rows.append(("Model check:", check))
    if diagnosis.safety is not None:
        rows.append(("Races:", diagnosis.safety.summary))
    rows += [("Caveat:", caveat) for caveat in (diagnosis.caveats if verbose else wording.caveats(diagnosis))]
    if not verbose and (lacking := wording.lacking(diagnosis)):
        rows.append(("Not recorded:", f"{lacking}; --verbose says how to get them"))
    if rows:
        yield labelled(rows)


def _idle_rows(diagnosis: Diagnosis, verbose: bool) -> Iterator[tuple[str, str]]:
    """In brief, only each GPU's busiest engine: its idle time is what a fix can win."""
    for device in diagnosis.devices if verbose else diagnosis.devices[:_MOST_DEVICES]:
        prefix = f"GPU {device.device} " if len(diagnosis.devices) > 1 else ""
        if verbose:
            yield f"GPU {device.device}:", wording.device_totals(device)
        engines = [engine for engine in device.engines if engine.busy_ns]
        for engine in engines if verbose else sorted(engines, key=lambda engine: -engine.busy_ns)[:1]:
            causes = [(str(cause), float(time_ns)) for cause, time_ns in wording.idle_causes(engine)]
            if shares := wording.shares(causes, device.window_ns, len(causes) if verbose else 3):
                yield f"{prefix}{engine.lane} idle:" if prefix else f"{engine.lane.capitalize()} idle:", shares


def _plan(diagnosis: Diagnosis) -> Iterator[RenderableType]:
    steps, outlook = wording.plan(diagnosis), wording.outlook(diagnosis)
    if outlook is None:
        return
    if sum(len(wording.by_edit(step.findings)) for step in steps) > 1:
        yield line("Fix plan:", "bold")
        rows = [(f"{number}.", f"{step} {step.outcome}") for number, step in enumerate(steps, 1)]
        yield labelled(rows, indent=2)
    yield line(outlook, "bold")
