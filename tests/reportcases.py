"""Diagnoses for the tests of the reports: real recordings, and variants of them made for one purpose."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import polars as pl

from overlapcheck.analyzers.diagnose import diagnose
from overlapcheck.analyzers.diagnosis import (
    Confidence,
    Diagnosis,
    Finding,
    Location,
    Participant,
    Safety,
    Severity,
    Verdict,
    Window,
)
from overlapcheck.analyzers.settings import Settings
from overlapcheck.reports.diagnosis.html import html_report
from overlapcheck.trace.model import TraceInfo, make_trace
from overlapcheck.trace.schema import SITES
from overlapcheck.tracer.load import load_trace

DATA = Path(__file__).parent / "data/reports"
SLOW, FAST, EDGES, BASELINE = (
    DATA / f"pycuda_{name}.sqlite.xz" for name in ("sync_each_chunk", "overlapped", "role_streams", "baseline")
)
AWKWARD = (
    "</script></title></pre><img src=x onerror=\"document.body.id='run'\"><a href='#x'>link</a> "
    "[red]red[/red] [a](b) `tick ``` | **bold** @someone #12 {{ 7 * 7 }} %{x} \x1b[31m\x07\u202e\r\n# heading"
)


@cache
def recorded(path):
    return diagnose(load_trace(path), Settings(range="step"))


@cache
def diagnosed(path):
    return diagnose(load_trace(DATA.parent / path))


def fft_page():
    return html_report(diagnosed("trial/fft-slow.octrace"))


def with_source(trace, code="stream.synchronize()", file="pipeline.py", line=41):
    """An nsys export has no source lines, so this gives all its calls one."""
    site = {"file": file, "line": line, "function": "step", "code": code, "excerpt_line": line - 1}
    sites = pl.DataFrame([dict.fromkeys(SITES) | site | {"excerpt": f"launch(chunk)\n{code}\nuse(chunk)"}], SITES)
    return replace(trace, sites=sites, calls=trace.calls.with_columns(site=pl.lit(0, pl.Int32)))


@cache
def sourced():
    return diagnose(with_source(recorded(SLOW).trace), Settings(range="step"))


@cache
def awkward():
    """Every string that a program or a trace chooses is markup of some kind."""
    trace = with_source(recorded(SLOW).trace, code=AWKWARD, file=AWKWARD)
    name = pl.lit(AWKWARD).cast(pl.Categorical)
    trace = replace(
        trace,
        info=replace(trace.info, program=AWKWARD, source=AWKWARD, notices=(AWKWARD,)),
        ops=trace.ops.with_columns(name=name),
        ranges=trace.ranges.filter(name="step").with_columns(name=name),
        devices=trace.devices.with_columns(name=pl.lit(AWKWARD)),
        threads=trace.calls.select("pid", "tid").unique().with_columns(name=pl.lit(AWKWARD)),
    )
    diagnosis = diagnose(trace, Settings(range=AWKWARD))
    worded = [replace(found, message=AWKWARD, fix=AWKWARD, example=AWKWARD) for found in diagnosis.findings]
    race = raced(lambda _: AWKWARD)
    return replace(diagnosis, headline=AWKWARD, findings=(*race.findings, *worded), safety=race.safety)


def inconclusive():
    window = Window(None, "whole trace", (), (), None, None)
    trace = make_trace(TraceInfo("test"))
    return Diagnosis(trace, Verdict.INCONCLUSIVE, "Inconclusive, because the trace has no GPU activity.", None, window)


def raced(word=str):
    """A race pass with one missing edge. Its times are huge, so that a report that showed one would stand out."""
    second = 1_000_000_000
    upload, kernel, alloc = (
        Location(word("race.py"), line, code=word(code))
        for line, code in ((20, "copy(data, upload)"), (21, "scale(data, compute)"), (8, "data = alloc()"))
    )
    parties = (
        Participant("first access", word("an upload writes 4 MiB"), upload, 14),
        Participant("second access", word("scale reads it"), kernel, 15),
        Participant("allocation", word("4 MiB of device memory"), alloc),
    )
    finding = Finding(
        "missing-edge",
        "stale data",
        Severity.ERROR,
        Confidence.PROVEN,
        word("The kernel can read the buffer before the upload ends."),
        word("Record an event after the upload, and make the kernel's stream wait for it."),
        kernel,
        1,
        participants=parties,
    )
    nodes = [
        (0, word("stream 14"), "op", word("upload"), word("race.py:20"), 777 * second, 0),
        (1, word("stream 15"), "op", word("scale"), word("race.py:21"), 778 * second, 0),
        (2, word("stream 15"), "record", word("record event 3"), word("race.py:22"), 779 * second, None),
        (3, word("stream 16"), "op", word("download"), word("race.py:24"), 780 * second, None),
        (4, word("thread 1"), "wait", word("stream sync"), word("race.py:25"), 781 * second, None),
    ]
    holds = [
        (word("data"), word("stream 14"), 777 * second, 779 * second, "write", word("race.py:20"), 0),
        (word("data"), word("stream 15"), 778 * second, 780 * second, "read", word("race.py:21"), 0),
        (word("result"), word("stream 15"), 778 * second, 780 * second, "write", word("race.py:21"), None),
        (word("result"), word("stream 16"), 780 * second, 781 * second, "read", word("race.py:24"), None),
    ]
    edges = [(0, 1, "missing"), (1, 2, "order"), (2, 3, "event"), (3, 4, "wait")]
    safety = Safety(
        True,
        word("1 conflict among 4 accesses."),
        pl.DataFrame(nodes, ["node", "owner", "kind", "label", "place", "time_ns", "finding"], orient="row"),
        pl.DataFrame(edges, ["source", "target", "kind"], orient="row"),
        pl.DataFrame(holds, ["buffer", "owner", "start_ns", "end_ns", "mode", "place", "finding"], orient="row"),
    )
    # The timeline and the engines are left in, to show that no report uses them.
    base = recorded(FAST)
    return replace(
        base,
        trace=replace(base.trace, info=replace(base.trace.info, race_pass=True)),
        verdict=Verdict.UNSAFE,
        headline="Unsafe: a kernel can read stale data.",
        window=Window("step", 'range "step" × 5', (), base.window.spans_ns, None, None),
        findings=(finding,),
        caveats=(),
        safety=safety,
    )
