"""Kernels slow down beside one that writes host or peer memory in the same memory sync domain.

A fence, and the end of a kernel, waits for the writes in flight in its domain, whichever kernel made them. Writes over
PCIe or NVLink are slow, so the fences of unrelated kernels become slow too. GPUs of compute capability 9.0 and up have
several domains, and every kernel starts in the default one.

The rule needs the same kernel both alone and beside the writer, and at least twice as slow there. A writer is a
communication kernel, or one whose arguments point into host or peer memory, which only the `cupti` recorder sees. NCCL
takes the remote domain by itself, and is blamed only where the recording shows that it did not.

**Fix.** Set `cudaLaunchAttributeMemSyncDomain` to `cudaLaunchMemSyncDomainRemote` on the writer's stream or launch.
Kernels in different domains that order their accesses by flags in memory then need system-scope fences and atomics.
Stream order and events are not affected.

**Prediction.** A ceiling: the slowed kernels run as fast as they do alone. The writes also crowd the memory system,
which a domain does not change, and a timeline cannot tell the two causes apart. The fix can win nothing, so the saving
stays out of the predicted time. Where the trace does not hold the domains, no saving is given.
"""

import re
from collections.abc import Iterator

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.phrases import duration
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.sync_domains import Interference, find_interference
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, Remedy, Role
from overlapcheck.analyzers.replay.replay import Edit
from overlapcheck.analyzers.rules import Lifts, Rule
from overlapcheck.trace.kinds import OpKind
from overlapcheck.trace.names import NCCL_KERNEL, function_name

_SCOPE = (
    "Kernels that order their accesses across domains by flags in memory then need system-scope fences and atomics."
)


def propose(model: Model) -> Iterator[Proposal]:
    ops, names = model.ops, model.trace.ops["name"]
    for found in find_interference(model):
        taken_ns = (ops.end - ops.start)[found.slowed]
        if (taken_ns - found.alone_ns).sum() < tuning.rules.FENCE_DELAY_SHARE * model.recorded_ns:
            continue
        worst = found.slowed[np.argmax(taken_ns - found.alone_ns)]
        writer = found.writers[np.argmax((ops.end - ops.start)[found.writers])]
        victim_name, writer_name = (names[int(ops.row[op])] for op in (worst, writer))
        alike = (names.gather(ops.row[found.slowed]) == victim_name).to_numpy()
        does = "communicates" if model.activity.ops_of(OpKind.COMMUNICATION)[writer] else "is given host or peer memory"
        message = (
            f"{function_name(victim_name)} takes {duration(float(np.median(taken_ns[alike])))}, against "
            f"{duration(float(np.median(found.alone_ns[alike])))} alone, beside {function_name(writer_name)}, "
            f"which {does}"
        )
        remedy, calls = _remedy(found, writer_name), np.unique(ops.call[found.writers])
        shown = np.r_[found.writers, found.slowed]
        if found.recorded:
            message += " in the same sync domain."
            assumption = (
                "The slowed kernels wait at fences. If the writes crowd the memory system, a domain wins nothing."
            )
            edit = _as_if_alone(model, found)
            yield Proposal(
                message, remedy, calls, shown, edit, Role.CEILING, assumptions=(assumption,), always_reported=True
            )
        else:
            message += ". The trace does not hold their sync domains, so no saving is given."
            assumption = "Both kernels are in the default sync domain."
            yield Proposal(message, remedy, calls, shown, role=Role.FACT, assumptions=(assumption,))


def _remedy(found: Interference, writer_name: str) -> Remedy:
    if found.writer_is_remote:
        return Remedy(
            "The writer asks for the remote domain already. Keep the other kernels in the default one, and let "
            f"cudaLaunchAttributeMemSyncDomainMap give the two different physical domains. {_SCOPE}"
        )
    if re.search(NCCL_KERNEL, writer_name):
        return Remedy(f"Use NCCL 2.16 or later, and unset NCCL_MEM_SYNC_DOMAIN or set it to 1. {_SCOPE}")
    text = "Set cudaLaunchAttributeMemSyncDomain to cudaLaunchMemSyncDomainRemote on this kernel's stream or launch."
    return Remedy(f"{text} {_SCOPE}")


def _as_if_alone(model: Model, found: Interference) -> Edit:
    nodes = model.nodes.of_op[found.slowed]
    return Edit(scale=((nodes, np.minimum(found.alone_ns / np.maximum(model.work[nodes], 1), 1)),))


RULE = Rule(
    __name__,
    __doc__,
    Group.OTHER,
    propose=propose,
    lifts=Lifts.NOTHING,
    steady_notes_in=lambda trace: not trace.policies.is_empty(),
)
