"""Markdown for a pull request or a job summary. A trace's strings go through `prose`, `code` or `fenced`."""

import re
from collections.abc import Iterator, Sequence

from overlapcheck.analyzers.base.phrases import counted
from overlapcheck.analyzers.breakdown import break_down
from overlapcheck.analyzers.diagnosis import Diagnosis, Finding, Severity
from overlapcheck.reports import wording
from overlapcheck.reports.diagnosis import kernels
from overlapcheck.reports.text import code_parts, duration_ms, printable, printable_lines, shortened

# Forges turn these into links, mentions and emoji even after a backslash. A word joiner inside stops that.
_AUTOLINK = re.compile(r"@(?=\w)|#(?=\d)|:(?=//|[\w+-]+:)|(?i:www(?=\.)|GH(?=-\d))")
_MOST_KERNELS = 10
_MOST_IN_FULL, _MOST_IN_BRIEF, _LONGEST_TEXT = 10, 20, 1000


def markdown_report(diagnosis: Diagnosis) -> str:
    program = diagnosis.trace.info.program
    verdict, headline = wording.split_headline(diagnosis.verdict, diagnosis.headline)
    blocks = [
        f"## overlapcheck: {verdict}" + (f" ({code(program)})" if program else ""),
        f"**{prose(headline)}**",
        prose(" · ".join(wording.context(diagnosis))),
    ]
    if wording.timed(diagnosis):
        bars = [
            (label, duration_ms(time_ms), prose(remark)) for label, time_ms, _, remark in wording.time_bars(diagnosis)
        ]
        blocks.append(table(("", "Time", ""), bars))
    if rows := wording.about_window(diagnosis):
        blocks.append("\n".join(f"- **{label}:** {prose(text)}" for label, text in rows))
    if outlook := wording.outlook(diagnosis):
        steps = [
            f"{number}. {' + '.join(titled(found) for found in wording.by_edit(step.findings))} {step.outcome}"
            for number, step in enumerate(wording.plan(diagnosis), 1)
        ]
        blocks += ["### Fix plan", "\n".join(steps), prose(outlook)]
    findings = wording.by_edit(diagnosis.findings)
    serious = [found for found in findings if found.severity is not Severity.NOTE][:_MOST_IN_FULL]
    in_full = serious or wording.leading_notes(diagnosis)
    for found in in_full:
        blocks += _finding(found, diagnosis)
    if rest := findings[len(in_full) :]:
        blocks += ["### Other findings", brief(rest, diagnosis)]
    blocks += _top_kernels(diagnosis)
    if diagnosis.safety is not None:
        blocks.append(f"**Races:** {prose(diagnosis.safety.summary)}")
    return document(blocks, diagnosis.caveats)


def prose(sentence: str) -> str:
    parts = code_parts(printable(shortened(sentence.strip(), _LONGEST_TEXT)))
    # Two code spans side by side would join their backticks.
    return "".join(
        (" " if index and parts[index - 1][1] else "") + code(part) if is_code else _escaped(part)
        for index, (part, is_code) in enumerate(parts)
    )


def code(text: str) -> str:
    text = printable(shortened(text, _LONGEST_TEXT))
    ticks = _more_backticks_than(text, 1)
    padding = " " if "`" in text else ""
    return f"{ticks}{padding}{text}{padding}{ticks}" if text else ""


def fenced(text: str) -> str:
    ticks = _more_backticks_than(text, 3)
    return "\n".join([ticks, *printable_lines(text), ticks])


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """The cells are Markdown already. Inside a table, even a code span needs its bars escaped."""
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |" for cells in lines)


def _escaped(text: str) -> str:
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    text = _AUTOLINK.sub(lambda found: found.group() + "\u2060", text)
    text = re.sub(r"[\\`*_\[\]~$]|^[-+#=]", r"\\\g<0>", text)
    return re.sub(r"^(\d+)([.)](?: |$))", r"\1\\\2", text).replace("|", "&#124;")


def _more_backticks_than(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def titled(finding: Finding) -> str:
    return code(finding.rule) + (f" at {code(wording.place(finding.location))}" if str(finding.location) else "")


def _top_kernels(diagnosis: Diagnosis) -> Iterator[str]:
    breakdown = break_down(diagnosis)
    rows = kernels.kernel_rows(breakdown, _MOST_KERNELS)
    if not rows:
        return
    shown = 5 if any(row.operator for row in rows) else 4
    cells = [[prose(row.share), row.time, row.runs, code(row.name), code(row.operator)][:shown] for row in rows]
    yield "### What the GPU runs"
    yield prose(f"GPU time: {kernels.work_shares(breakdown)}.")
    yield table(kernels.headings(breakdown)[:shown], cells)
    yield prose(kernels.fusion_advice(diagnosis, breakdown) or "")


def _finding(finding: Finding, diagnosis: Diagnosis) -> Iterator[str]:
    saving = wording.saving(finding, diagnosis)
    yield f"### {titled(finding)}" + (f": {prose(saving)}" if saving else "")
    yield f"*{prose(' · '.join(wording.qualities(finding)))}*"
    if finding.location.code and not finding.participants:
        yield fenced(finding.location.code.strip())
    yield prose(finding.message)
    yield "\n".join(
        f"- {frame.share:.0%} {code(str(frame))} {code(frame.code or frame.function or '')}"
        for frame in finding.host_frames
    )
    if finding.location.library_line:
        yield f"In {code(finding.location.library_line)}."
    yield "\n".join(
        f"- **{prose(party.role.capitalize())}:** {prose(wording.participant(party))} "
        + code(wording.place_and_code(party.location))
        for party in finding.participants
    )
    if finding.also_at:
        yield "Also at " + ", ".join(code(str(place)) for place in finding.also_at[:_MOST_IN_BRIEF]) + "."
    if wins := wording.alone(finding):
        yield f"**Wins:** {prose(wins)}"
    yield f"**Fix:** {prose(finding.fix)}"
    if lines := wording.rewritten(finding):
        yield fenced("\n".join(lines))
    if finding.example:
        yield fenced(finding.example)
    yield from (f"**Assumes:** {prose(assumption)}" for assumption in finding.assumptions)


def brief(findings: Sequence[Finding], diagnosis: Diagnosis, with_fixes: bool = True) -> str:
    lines = []
    for found in findings[:_MOST_IN_BRIEF]:
        details = ", ".join(filter(None, [found.severity, wording.saving(found, diagnosis)]))
        lines.append(f"- {titled(found)} ({prose(details)}): {prose(found.message)}")
        lines += [
            f"  - {prose(party.role.capitalize())}: {prose(wording.participant(party))} {code(str(party.location))}"
            for party in found.participants
        ]
        lines += [f"  - **Fix:** {prose(found.fix)}"] if with_fixes else []
    if len(findings) > _MOST_IN_BRIEF:
        lines.append(f"- and {counted(len(findings) - _MOST_IN_BRIEF, 'more finding')}")
    return "\n".join(lines)


def document(blocks: Sequence[str], caveats: Sequence[str]) -> str:
    listed = ["### Caveats", "\n".join(f"- {prose(caveat)}" for caveat in caveats)] if caveats else []
    return "\n\n".join(block for block in (*blocks, *listed) if block) + "\n"
