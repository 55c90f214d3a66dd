"""Recognises a library's own staging of pageable memory, which a trace shows only as host time."""

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import no_indices, pick
from overlapcheck.analyzers.base.ids import CallIds, OpIds
from overlapcheck.analyzers.model.links import Outlook
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.replay.dispatch import dispatch_gaps
from overlapcheck.trace.kinds import OpKind


def staged_by_cupy(model: Model) -> tuple[OpIds, CallIds]:
    """`cupy.asarray` copies a pageable array into its own pinned buffer, on the host, and uploads that.

    Returns those uploads, and for each the call that ends the host's copy.
    """
    ops, calls = model.ops, model.calls
    converts = model.trace.sites["library_frame"].str.contains(r"^cupy\..*array$").fill_null(False).to_numpy()
    if not converts.any():
        return no_indices(), no_indices()
    large = model.activity.ops_of(OpKind.UPLOAD) & ~ops.pageable & (ops.bytes >= tuning.rules.CUPY_STAGED_BYTES)
    uploads = model.ops_in_window(large & pick(converts, pick(calls.site, ops.call), False))
    gaps, after_gap = dispatch_gaps(model), ops.call[uploads]
    earlier = after_gap
    for _ in range(tuning.rules.CUPY_POOL_CALLS):
        earlier = np.where(
            pick(calls.site, calls.previous[earlier]) == calls.site[earlier], calls.previous[earlier], earlier
        )
        after_gap = np.where(gaps[earlier] > gaps[after_gap], earlier, after_gap)
    slow = gaps[after_gap] >= ops.bytes[uploads] / tuning.rules.HOST_COPY_GB_S[Outlook.WORST]
    if not len(uploads) or slow.mean() < tuning.rules.CUPY_STAGED_SHARE:
        return no_indices(), no_indices()
    return uploads, after_gap
