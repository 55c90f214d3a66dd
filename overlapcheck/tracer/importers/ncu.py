"""Adds Nsight Compute's counters to a trace, matched to its kernels by name and launch shape."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from difflib import SequenceMatcher

import polars as pl

from overlapcheck.errors import BadTraceError
from overlapcheck.trace.kinds import OpKind
from overlapcheck.trace.model import Trace, conform
from overlapcheck.trace.names import function_name
from overlapcheck.trace.schema import COUNTERS
from overlapcheck.tracer.importers.ncu_csv import ProfiledLaunch

_SHAPE = ["name", "blocks", "block_threads"]

Kernel = tuple[str, int | None, int | None]


def with_counters(trace: Trace, launches: Sequence[ProfiledLaunch], origin: str) -> Trace:
    """Launches of one kernel and shape are averaged."""
    ran = trace.ops.filter(kind=OpKind.KERNEL).select(_SHAPE).drop_nulls("name").unique(maintain_order=True)
    by_function: dict[str, list[Kernel]] = defaultdict(list)
    for kernel in ran.rows():
        by_function[function_name(kernel[0])].append(kernel)
    rows = [
        (*kernel, access.kind, access.sectors_per_request, access.bytes_per_sector, access.sectors)
        for launch in launches
        for kernel in _same_kernels(launch, by_function[function_name(launch.name)])
        for access in launch.accesses()
    ]
    if not rows:
        raise BadTraceError(
            f"None of the kernels in {origin}, such as {function_name(launches[0].name)}, ran in this trace with the "
            "same grid and block. Profile the same program with the same arguments."
        )
    counters = pl.DataFrame(rows, COUNTERS, orient="row").group_by(*_SHAPE, "access", maintain_order=True).mean()
    outdated = _coverage(trace.counters, ran)
    notices = (*(old for old in trace.info.notices if old != outdated), _coverage(counters, ran))
    return replace(trace, counters=conform(counters, COUNTERS), info=replace(trace.info, notices=notices))


def _coverage(counters: pl.DataFrame, ran: pl.DataFrame) -> str:
    covered, kernels = counters["name"].n_unique(), ran["name"].n_unique()
    return (
        f"Nsight Compute's counters cover {covered} of the trace's {kernels} distinct kernels. "
        "Their memory accesses are reported only where compute is the limit."
    )


def _same_kernels(launch: ProfiledLaunch, namesakes: Sequence[Kernel]) -> list[Kernel]:
    """ncu shortens namespaces and types, so among a template's instances the nearest spelling is taken."""
    shape = launch.blocks, launch.block_threads
    fitting = [
        k for k in namesakes if all(None in pair or pair[0] == pair[1] for pair in zip(k[1:], shape, strict=True))
    ]
    words = _template_words(launch.name)
    if words:  # other values of a template's parameters make another kernel
        fitting = [k for k in fitting if not _template_words(k[0]) or _values(_template_words(k[0])) == _values(words)]
    names = {kernel[0] for kernel in fitting}
    likeness = {name: SequenceMatcher(None, words, _template_words(name), autojunk=False).ratio() for name in names}
    best = [name for name in names if likeness[name] == max(likeness.values())]
    return [kernel for kernel in fitting if [kernel[0]] == best]


def _template_words(name: str) -> list[str]:
    """The words between the outermost angle brackets, without casts, and with every value as plain digits."""
    arguments = re.search(re.escape(function_name(name)) + r"<(.*)", name)
    text, depth = arguments[1] if arguments else "", 1
    for bracket in re.finditer(r"[<>]", text):
        depth += 1 if bracket[0] == "<" else -1
        if depth == 0:
            text = text[: bracket.start()]
            break
    words = re.findall(r"\w+", re.sub(r"\([\w: ]+\)(?=-?\d)|#\d+|\(instance \d+\)", "", text))
    return [{"true": "1", "false": "0"}.get(word, re.sub(r"(?<=\d)[ul]+$", "", word)) for word in words]


def _values(words: Sequence[str]) -> list[str]:
    return [word for word in words if word.isdecimal()]
