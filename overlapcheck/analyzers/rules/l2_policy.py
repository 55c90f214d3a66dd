"""An L2 access-policy window cannot do what it asks for.

A window is an address range with a cache hint. Its lines persist only in the set-aside, a part of L2 that all streams
share, and they stay there until they are reset. CUDA reports almost none of these mistakes:

- a persisting window with no set-aside;
- a window whose size times its hit ratio is above the set-aside, so that its lines evict each other;
- windows of concurrent streams that together are above it;
- a window above the device's maximum, which the driver refuses;
- persisting lines that are never reset before unrelated kernels run;
- a window in a program whose data fits in L2 anyway;
- MIG, which has no set-aside, and MPS, under which a program cannot change it.

**Fix.** Each finding gives the set-aside, the hit ratio or the call to use.

**Prediction.** None: the replay does not model caches, so these are notes. Measure the change with `overlapcheck diff`.
The settings come from the `cupti` recorder; other traces do not hold them.
"""

import math
from collections.abc import Iterator
from typing import Any

import polars as pl

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.phrases import counted, size
from overlapcheck.analyzers.diagnosis import Confidence, Evidence, Location
from overlapcheck.analyzers.model.l2_windows import after_last_use, kernels_with_windows, most_crowded
from overlapcheck.analyzers.model.places import call_location
from overlapcheck.analyzers.model.policies import settings_made
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, Remedy, Role
from overlapcheck.analyzers.rules import Rule
from overlapcheck.analyzers.window.windows import Selection
from overlapcheck.trace.model import Trace

_MOST_PLACES = 5
_MPS_VARIABLE = "CUDA_DEVICE_DEFAULT_PERSISTING_L2_CACHE_PERCENTAGE_LIMIT"

Row = dict[str, Any]


def inspect(trace: Trace, selection: Selection | None) -> Iterator[Proposal]:
    if selection is None or not (trace.policies["setting"] == "window").any():
        return
    kernels = kernels_with_windows(trace)
    kernels = kernels.with_columns(instance=pl.Series(selection.instance_of(trace.calls[kernels["call"]])))
    windows = settings_made(trace, "window")
    for device in trace.devices.iter_rows(named=True):
        asked = windows.filter(pl.col("bytes") > 0, device=device["device"])
        if device["sharing"] == "mig":
            yield from _under_mig(trace, asked.filter("persisting"))
            continue
        yield from _oversized(trace, asked, device)
        for process in kernels.filter(device=device["device"]).partition_by("pid"):
            if process["policy"].is_not_null().any():
                yield from _check_process(trace, process, device)


def _check_process(trace: Trace, kernels: pl.DataFrame, device: Row) -> Iterator[Proposal]:
    uses = kernels.filter(pl.col("policy").is_not_null(), pl.col("instance") >= 0)
    pid = kernels["pid"][0]
    allocated = max(settings_made(trace, "allocated").filter(pid=pid)["bytes"], default=math.inf)
    if allocated <= tuning.rules.SURELY_FITS_L2_SHARE * (device["l2_bytes"] or 0):
        for use in uses.head(1).iter_rows(named=True):
            yield _note(
                trace,
                use,
                f"The program allocates at most {size(allocated)}, which fits in the {size(device['l2_bytes'])} of L2, "
                "so nothing evicts this window's data anyway.",
                Remedy("Remove the window and the set-aside, unless the real input is larger."),
                confidence=Confidence.LIKELY,
            )
        return
    yield from _under_mps(trace, uses, device)
    for use in _one_for_each_place(trace, uses.filter(set_aside_bytes=0)):
        message = (
            f"A window asks to keep {size(use['demand_bytes'])} in L2, but the set-aside is 0, so nothing persists."
        )
        yield _note(trace, use, message, _make_room(use, device))
    with_room = uses.filter(pl.col("set_aside_bytes") > 0)
    crowd = most_crowded(with_room)
    if len(crowd) and crowd["demand_bytes"].sum() > tuning.rules.ABOVE_SET_ASIDE_RATIO * crowd["set_aside_bytes"][0]:
        yield _crowded(trace, crowd.to_dicts())
        with_room = with_room.join(crowd, "address", "anti")
    for use in _one_for_each_place(
        trace, with_room.filter(pl.col("demand_bytes") > tuning.rules.ABOVE_SET_ASIDE_RATIO * pl.col("set_aside_bytes"))
    ):
        message = (
            f"A window of {size(use['bytes'])} with hit ratio {use['hit_ratio']:.3g} asks to keep more than the "
            f"set-aside of {size(use['set_aside_bytes'])}, so its lines evict each other."
        )
        yield _note(trace, use, message, _make_room(use, device))
    yield from _never_reset(trace, kernels)


def _under_mig(trace: Trace, windows: pl.DataFrame) -> Iterator[Proposal]:
    for window in windows.head(1).iter_rows(named=True):
        message = "This GPU is a MIG instance, which has no L2 set-aside, so persisting windows do nothing."
        yield _note(trace, window, message, Remedy("Remove the windows, or run on a whole GPU."))


def _under_mps(trace: Trace, uses: pl.DataFrame, device: Row) -> Iterator[Proposal]:
    if device["sharing"] != "mps" or not len(uses):
        return
    changes = settings_made(trace, "set_aside").filter(
        pl.col("bytes") > 0, pid=uses["pid"][0], call_name="cuCtxSetLimit"
    )
    for change in changes.tail(1).iter_rows(named=True):
        message = f"Under MPS this call cannot change the L2 set-aside, which stays at {size(change['bytes'])}."
        yield _note(trace, change, message, Remedy(f"Start the MPS server with {_MPS_VARIABLE} set."))


def _oversized(trace: Trace, windows: pl.DataFrame, device: Row) -> Iterator[Proposal]:
    most = device["max_window_bytes"]
    for window in _one_for_each_place(trace, windows.filter(pl.col("bytes") > most) if most else windows.clear()):
        outcome = ", so CUDA refused it" if window["refused"] else ""
        message = f"A window of {size(window['bytes'])} is above this GPU's maximum of {size(most)}{outcome}."
        remedy = Remedy(f"Limit num_bytes to {most}, over the part that is reused most, and check the call's result.")
        yield _note(trace, window, message, remedy)


def _crowded(trace: Trace, crowd: list[Row]) -> Proposal:
    room, total = crowd[0]["set_aside_bytes"], sum(use["demand_bytes"] for use in crowd)
    shares = "; ".join(
        f"stream {use['stream']} gets {size(room * use['demand_bytes'] / total)} with hit ratio "
        f"{_rounded_down(use['hit_ratio'] * room / total)}"
        for use in crowd
    )
    message = (
        f"The windows of {counted(len(crowd), 'stream')} whose kernels run together ask to keep {size(total)} in one "
        f"set-aside of {size(room)}, so they evict each other's lines."
    )
    return _note(trace, crowd[-1], message, Remedy(f"Share the set-aside: {shares}."), crowd)


def _make_room(use: Row, device: Row) -> Remedy:
    room, most = (
        use["set_aside_bytes"],
        int((device["max_set_aside_bytes"] or 0) * tuning.rules.ADVISED_SET_ASIDE_SHARE),
    )
    wanted = min(math.ceil(use["demand_bytes"]), most or math.ceil(use["demand_bytes"]))
    if room:
        text = f"Use a hit ratio of {_rounded_down(room / use['bytes'])}"
        if use["demand_bytes"] <= most and device["sharing"] != "mps":
            text += f", or raise the set-aside to {size(wanted)}"
        return Remedy(f"{text}.")
    if device["sharing"] == "mps":
        return Remedy(f"Under MPS a program cannot set it. Start the MPS server with {_MPS_VARIABLE} set.")
    text = f"Set aside {size(wanted)} with cudaLimitPersistingL2CacheSize before the kernels run"
    if use["demand_bytes"] > wanted:
        text += f", and use a hit ratio of {_rounded_down(wanted / use['bytes'])}"
    return Remedy(f"{text}.")


def _never_reset(trace: Trace, kernels: pl.DataFrame) -> Iterator[Proposal]:
    judged, taken = pl.col("instance") >= 0, (pl.col("end_ns") - pl.col("start_ns")).sum()
    unrelated = after_last_use(trace, kernels).filter(judged)
    if not len(unrelated):
        return
    if (
        unrelated.select(taken).item()
        < tuning.rules.UNRELATED_KERNELS_SHARE * kernels.filter(judged).unique("row").select(taken).item()
    ):
        return
    use = kernels.filter(pl.col("policy").is_not_null()).row(-1, named=True)
    message = (
        f"Up to {size(min(use['demand_bytes'], use['set_aside_bytes']))} of this window's lines still persist in L2 "
        f"while {counted(len(unrelated), 'unrelated kernel')} run, because nothing resets them."
    )
    remedy = Remedy(
        "Wait for the window's last kernel, set a window of size 0 and call cudaCtxResetPersistingL2Cache.",
    )
    yield _note(trace, use, message, remedy, [unrelated.row(0, named=True)], Confidence.LIKELY)


def _one_for_each_place(trace: Trace, rows: pl.DataFrame) -> Iterator[Row]:
    sites = trace.calls["site"].gather(trace.policies["call"].gather(rows["policy"]))
    return (
        rows.with_columns(site=sites)
        .unique("site", keep="first", maintain_order=True)
        .head(_MOST_PLACES)
        .iter_rows(named=True)
    )


def _note(
    trace: Trace,
    subject: Row,
    message: str,
    remedy: Remedy,
    shown: list[Row] | None = None,
    confidence: Confidence = Confidence.PROVEN,
) -> Proposal:
    """At the call that made `subject`'s policy. The evidence is the kernels `shown`, or else `subject`."""
    call = trace.policies["call"][subject["policy"]]
    kernels = [kernel for kernel in shown or [subject] if "row" in kernel]
    span = (min(k["start_ns"] for k in kernels), max(k["end_ns"] for k in kernels)) if kernels else (0, 0)
    return Proposal(
        f"{message} The replay cannot price cache hits, so no saving is given.",
        remedy,
        role=Role.FACT,
        confidence=confidence,
        location=Location() if call is None else call_location(trace, call),
        evidence=Evidence(tuple(kernel["row"] for kernel in kernels), (), *span),
    )


def _rounded_down(ratio: float) -> str:
    """To two significant digits."""
    step = 10.0 ** (math.floor(math.log10(ratio)) - 1)
    return f"{math.floor(ratio / step + 1e-6) * step:.2g}"


RULE = Rule(
    __name__, __doc__, Group.OTHER, inspect=inspect, steady_notes_in=lambda trace: not trace.policies.is_empty()
)
