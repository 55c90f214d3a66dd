"""Finds the waits that must stay because of what the host does with their data, and says what would remove the need."""

import re
from enum import IntEnum
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.advice import statements
from overlapcheck.analyzers.advice.scene import Scene
from overlapcheck.analyzers.base.arrays import Bools, Ints, Neighbours, mask_of, pick, where
from overlapcheck.analyzers.base.ids import CallIds
from overlapcheck.analyzers.base.intervals import Intervals
from overlapcheck.analyzers.diagnosis import Location
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.places import site_location
from overlapcheck.analyzers.proposals.proposals import Remedy
from overlapcheck.analyzers.window.activity import KERNELS, WAITS
from overlapcheck.trace.kinds import OpKind

_SENDS = (
    r"(?i)\bMPI_(I?[bsr]?send\w*|I?(all)?(reduce|gather|toall)\w*|I?bcast|Start(all)?|Put)\b"
    r"|comm\w*\.(i?s?send\w*|i?(all)?(reduce|gather|toall)\w*|i?bcast|scatter\w*)\("
)
_SIZED_COLLECTIVE = r"(?i)all_?to_?all|SendRecv"
_SIZED_BY_DATA = ("aten::unique", "aten::_unique2", "aten::repeat_interleave", "aten::bincount")


class Need(IntEnum):
    """Why the host may need a wait where it is. Of several, the last counts."""

    NONE = 0
    PYTHON_VALUES = 1
    EXCHANGE = 2
    SIZES_TENSOR = 3
    SIZES_COLLECTIVE = 4
    SENT = 5


REASONS = {
    Need.PYTHON_VALUES: "turns the result into Python values, which it probably uses at once",
    Need.EXCHANGE: "then uploads as much again, as in a halo exchange between ranks",
    Need.SIZES_TENSOR: "needs the value as the size of a tensor",
    Need.SIZES_COLLECTIVE: "probably needs the values as sizes, for the all-to-all beside it",
    Need.SENT: "then sends data to another rank",
}
_WAYS_OUT = {
    Need.PYTHON_VALUES: "Only if nothing needs the values yet, keep the array on the GPU and convert it later.",
    Need.SIZES_TENSOR: "To remove the need, give the tensor a fixed size, and pad or mask what is unused.",
    Need.SIZES_COLLECTIVE: (
        "To remove the need, pad the exchange to fixed sizes, or exchange the next batch's sizes a step ahead."
    ),
}
_found: WeakKeyDictionary[Model, Ints] = WeakKeyDictionary()


def needs(model: Model) -> Ints:
    """By call: a `Need`. Several rules ask, so it is worked out once for each model."""
    if model not in _found:
        _found[model] = _find_needs(model)
    return _found[model]


def remedy_for_need(need: Need, scene: Scene) -> Remedy:
    if need in _WAYS_OUT:
        return Remedy(f"Keep this wait. {_WAYS_OUT[need]}")
    how = "inside `!$acc host_data use_device(...)`" if scene.fortran else "and wait only for the kernel that packs it"
    return Remedy(
        "Keep this wait: without it, stale data is sent. To remove the copies, give a CUDA-aware MPI the device "
        f"buffer, {how}. To hide the wait, first launch the work that needs no received data, on another stream."
    )


def _find_needs(model: Model) -> Ints:
    calls = model.calls
    waits = model.calls_in_window((model.activity.calls_of(*WAITS) | model.holds.by_copy) & ~model.waits.feedback)
    found = np.zeros(len(calls), np.int8)
    if not len(waits):
        return found
    download = model.waits.download[waits]
    small = pick(model.ops.bytes, download, np.inf) <= tuning.rules.SMALL_COPY_BYTES
    sites, site_of_wait = np.unique(calls.site[waits], return_inverse=True)
    places = [site_location(model.trace, int(site)) for site in sites]
    said = np.array([_need_in_source(place) for place in places], np.int8)[site_of_wait]
    is_python = np.array([bool(place.code) and (place.file or "").endswith(".py") for place in places])[site_of_wait]
    submitting = where(calls.op >= 0)
    following = Neighbours(submitting, calls.thread[submitting]).after(waits, calls.thread[waits])
    found[waits] = np.maximum.reduce(
        [
            np.where(small | (said == Need.SENT), said, Need.NONE),
            Need.EXCHANGE * (~is_python & _exchanges(model, waits, following)),
            Need.SIZES_COLLECTIVE * (small & _beside_sized_collective(model, waits)),
            Need.SENT * _seen_sending(model, waits, following),
        ]
    )
    # The waits in a row, such as a copy that holds the host and the wait after it, are needed together.
    of_row = np.zeros(len(calls) + 1, np.int8)
    np.maximum.at(of_row, following, found[waits])
    found[waits] = np.where(download >= 0, of_row[following], found[waits])
    return found


def _need_in_source(place: Location) -> Need:
    lines = f"{statements.without_comment(place.code or '')}\n{statements.following_lines(place)}"
    if re.search(_SENDS, lines):
        return Need.SENT
    if re.search(_SIZED_COLLECTIVE, lines):
        return Need.SIZES_COLLECTIVE
    if place.operator in _SIZED_BY_DATA or statements.sizes_a_tensor(place):
        return Need.SIZES_TENSOR
    return Need.PYTHON_VALUES if statements.makes_python_values(place.code or "") else Need.NONE


def _exchanges(model: Model, waits: CallIds, following: CallIds) -> Bools:
    """By wait: between runs of kernels on one stream, a sliver of data goes down and as much comes straight back."""
    ops, calls = model.ops, model.calls
    download, upload = model.waits.download[waits], pick(calls.op, following)
    returns = (download >= 0) & pick(model.activity.ops_of(OpKind.UPLOAD), upload, False)
    returns &= (ops.bytes[download] == ops.bytes[upload]) & (ops.stream[download] == ops.stream[upload])
    if not returns.any():
        return np.zeros(len(waits), np.bool_)
    is_kernel = pick(model.activity.ops_of(*KERNELS), calls.op, False)
    uploading = where(pick(model.activity.ops_of(OpKind.UPLOAD), calls.op, False))
    since = Neighbours(uploading, calls.thread[uploading]).before(waits, calls.thread[waits]).clip(min=0)
    kernels, work_ns = np.cumsum(is_kernel), np.cumsum(is_kernel * pick(model.engines.work, calls.op, 0))
    sliver = model.engines.work[download] < tuning.rules.HALO_TIME_RATIO * (work_ns[waits] - work_ns[since])
    return np.asarray(returns & sliver & (kernels[waits] - kernels[since] >= tuning.rules.SOLVER_KERNELS))


def _beside_sized_collective(model: Model, waits: CallIds) -> Bools:
    """By wait: within its step, the thread's last or next communication is one that exchanges or takes sizes."""
    ops, calls = model.ops, model.calls
    talking = where(model.activity.ops_of(OpKind.COMMUNICATION) & (ops.call >= 0))
    names = model.trace.ops["name"].gather(ops.row[talking]).cast(pl.String)
    sized = mask_of(ops.call[talking[names.str.contains(_SIZED_COLLECTIVE).fill_null(False).to_numpy()]], len(calls))
    launches = np.unique(ops.call[talking])
    communication = Neighbours(launches, calls.thread[launches])
    beside = np.zeros(len(waits), np.bool_)
    for other in (communication.before(waits, calls.thread[waits]), communication.after(waits, calls.thread[waits])):
        beside |= pick(sized, other, False) & (pick(calls.instance, other) == calls.instance[waits])
    return beside & ~model.waits.ends_step[waits]


def _seen_sending(model: Model, waits: CallIds, following: CallIds) -> Bools:
    """By wait: a range or a sample shows a send before the next submission. Samples miss most, so a site shares it."""
    trace, calls = model.trace, model.calls
    frames = trace.frames.select(pl.col("code").str.contains(_SENDS) | pl.col("function").str.contains(_SENDS))
    sending = frames.to_series().fill_null(False).to_numpy().copy()
    if sending.any():
        for row, parent in enumerate(trace.frames["parent"].fill_null(-1)):
            sending[row] |= parent >= 0 and sending[parent]
    names = trace.ranges["name"].unique().cast(pl.String)
    spans = pl.concat(
        table.select("start_ns", "end_ns")
        for table in (
            trace.samples.filter(pl.col("frame").is_in(where(sending))),
            trace.ranges.filter(pl.col("name").is_in(names.filter(names.str.contains(_SENDS)).to_list())),
        )
    )
    if spans.is_empty():
        return np.zeros(len(waits), np.bool_)
    start, end = ((column - model.activity.origin_ns).cast(pl.Float64).to_numpy() for column in spans)
    sends = Intervals.union(start, end)
    seen = sends.within(calls.end[waits], np.maximum(pick(calls.start, following, 0), calls.end[waits])) > 0
    site = calls.site[waits]
    return np.asarray(seen | ((site >= 0) & np.isin(site, site[seen])))
