"""A CUDA call failed.

A launch or a copy that fails does nothing, and a program that does not check goes on with whatever was in memory. It
also looks fast. A failed launch, copy, memset or ordering call inside the window is an error. Failures elsewhere, and
failed allocations, are notes, because libraries probe and retry.

**Fix.** Check the result of every call, and of every launch with `cudaGetLastError`. The code in the message is
CUDA's own.
"""

from collections.abc import Iterator

import polars as pl

from overlapcheck.analyzers.base.phrases import times
from overlapcheck.analyzers.diagnosis import Confidence, Evidence, Severity
from overlapcheck.analyzers.model.places import call_location
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, Remedy, Role
from overlapcheck.analyzers.rules import Rule
from overlapcheck.analyzers.window.windows import Selection
from overlapcheck.trace.kinds import NOT_READY, CallKind, Library
from overlapcheck.trace.model import Trace

_NO_CONTEXT = [4, 201, 709]
"""What calls return while a process starts or shuts down."""
_HANDLE_REFUSED = [800, 801]
"""How `cuMemCreate` answers when PyTorch's expandable segments ask whether a kind of handle can be had."""
_MOST_FINDINGS = 10
_MEANINGS = {  # codes that the driver and the runtime API share
    1: "invalid value",
    2: "out of memory",
    9: "invalid launch configuration",
    98: "invalid device function",
    209: "no kernel image for this GPU",
    222: "the PTX is newer than the driver",
    400: "invalid handle",
    700: "illegal memory access",
    701: "too many resources for the launch",
    710: "device-side assertion",
    719: "launch failure",
}
_PROBED = [
    CallKind.ALLOC,
    CallKind.HOST_ALLOC,
    CallKind.ALLOC_ASYNC,
    CallKind.MODULE_LOAD,
    CallKind.FREE,
    CallKind.HOST_FREE,
]
_TEXT = "Mend the cause, and check every call's result. Timings mean little until then."
_IN_PYTHON = "Look for an exception that is caught and ignored."
_IN_CPP = "A launch returns no result, so call `cudaGetLastError()` after it."


def inspect(trace: Trace, selection: Selection | None) -> Iterator[Proposal]:
    rows = (
        ~trace.calls["result"].is_in([0, NOT_READY, *_NO_CONTEXT]) & (trace.calls["kind"] != CallKind.OTHER)
    ).arg_true()
    asks = (pl.col("name") == "cuMemCreate") & pl.col("result").is_in(_HANDLE_REFUSED)
    rows = rows.filter(~trace.calls[rows].select(asks.fill_null(False)).to_series())
    failed = trace.calls[rows].with_columns(row=rows)
    inside = pl.lit(True) if selection is None else pl.Series(selection.instance_of(failed) >= 0)
    groups = (
        failed.with_columns(serious=~pl.col("kind").is_in(_PROBED) & inside)
        .group_by("name", "result", "site", maintain_order=True)
        .agg("row", "start_ns", "end_ns", pl.col("serious").any())
        .sort("serious", descending=True, maintain_order=True)
    )
    for group in groups.head(_MOST_FINDINGS).iter_rows(named=True):
        meaning = f" ({_MEANINGS[group['result']]})" if group["result"] in _MEANINGS else ""
        yield Proposal(
            f"{group['name']} failed {times(len(group['row']))} with error {group['result']}{meaning}.",
            Remedy(f"{_TEXT} {_IN_CPP if trace.info.library == Library.CUDA else _IN_PYTHON}"),
            role=Role.FACT,
            severity=Severity.ERROR if group["serious"] else Severity.NOTE,
            confidence=Confidence.PROVEN,
            location=call_location(trace, group["row"][0]),
            count=len(group["row"]),
            evidence=Evidence((), tuple(group["row"][:1]), group["start_ns"][0], group["end_ns"][0]),
        )


RULE = Rule(__name__, __doc__, Group.OTHER, inspect=inspect)
