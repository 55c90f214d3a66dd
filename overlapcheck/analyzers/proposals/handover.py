"""What it takes to pass a batch from a worker to the main process. One thread does that, however many build them."""

from dataclasses import dataclass

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Neighbours, changes, group_order, pick, run_ids, where
from overlapcheck.analyzers.base.ids import CallIds
from overlapcheck.analyzers.model.links import Outlook
from overlapcheck.analyzers.model.model import Model
from overlapcheck.trace.kinds import OpKind


@dataclass(frozen=True)
class Batch:
    tensors: float
    bytes: float

    @staticmethod
    def uploaded_at(model: Model, calls: CallIds) -> "Batch":
        """The mean of the rows of uploads that these calls lead to. Uploads later in a step may be anything else.

        A short kernel, such as one that converts the labels, does not end a row.
        """
        counts = model.activity.ops_of(OpKind.UPLOAD) | (model.engines.work >= tuning.rules.SHORT_OP_NS)
        submitting = where(pick(counts, model.calls.op, False))
        thread = model.calls.thread
        first = Neighbours(submitting, thread[submitting]).after(calls - 1, thread[calls])
        submitting = submitting[group_order(thread[submitting])]
        ops = model.calls.op[submitting]
        is_upload, is_first = model.activity.ops_of(OpKind.UPLOAD)[ops], np.isin(submitting, first)
        row = run_ids(changes(thread[submitting], is_upload) | is_first)
        in_a_batch = is_upload & np.isin(row, row[is_first])
        count = max(len(calls), 1)
        return Batch(np.count_nonzero(in_a_batch) / count, float(model.ops.bytes[ops[in_a_batch]].sum()) / count)

    def handover_ns(self, outlook: Outlook) -> float:
        messages = 1 + self.tensors  # the batch itself, and a file descriptor for each tensor's shared memory
        copying_ns = self.bytes / tuning.host.SHARED_MEMORY_GB_S[outlook]
        return messages * tuning.host.HANDOVER_MESSAGE_NS[outlook] + copying_ns
