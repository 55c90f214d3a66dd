"""The GPU waits for the next batch.

A `DataLoader` with no workers reads, decodes and collates each batch on the thread that launches the GPU's work. With
too few workers, that thread waits for them. Pinning a batch by hand, and starting the workers again for every epoch,
hold it up too. The finding names the line that took the time, inside the workers where there are any.

**Fix.** Give the loader as many workers as the finding says, and keep them with `persistent_workers=True`. Collate in
`collate_fn`, and let `pin_memory=True` pin on the loader's own thread. Where the cores are all in use, make the line
cheaper, or do its work once, ahead of training.

**Prediction.** The work moves to the workers, which build batches side by side and no faster than their cores allow.
One thread takes the batches over, at a price for each tensor and byte that is uploaded next, and receiving one still
costs the main thread a little. Where the trace does not show the workers, no core is left for another, or that one
thread would leave little to win, the saving is a ceiling.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import pick
from overlapcheck.analyzers.base.ids import NodeIds
from overlapcheck.analyzers.base.intervals import Intervals
from overlapcheck.analyzers.base.phrases import counted, duration, size
from overlapcheck.analyzers.host import signatures
from overlapcheck.analyzers.host.activity import Feeder, HostCause
from overlapcheck.analyzers.host.lines import Profile
from overlapcheck.analyzers.host.workers import loader_workers, spare_cores
from overlapcheck.analyzers.model.links import Outlook
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.ordering import Edge
from overlapcheck.analyzers.model.recorded import TimedEdges
from overlapcheck.analyzers.proposals.handover import Batch
from overlapcheck.analyzers.proposals.host_time import HostTime
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, Remedy, Role
from overlapcheck.analyzers.replay.replay import Edit
from overlapcheck.analyzers.rules import Lifts, Rule, host_gap

_CHEAPER = "Make this line cheaper, or do its work once, before training, and store the result."
_SMALLER = "Return fewer or smaller tensors, such as `uint8` images to convert on the GPU."


def propose(model: Model) -> Iterator[Proposal]:
    everything = HostTime.of(model, HostCause.LOADING)
    for pid in dict.fromkeys(feeder.pid for feeder in everything.during):  # each process has a loader of its own
        loading = HostTime(model, {feeder: time for feeder, time in everything.during.items() if feeder.pid == pid})
        restarting = loading.only(lambda feeder: model.host.time_in(feeder, signatures.STARTS_OR_STOPS_WORKERS))
        waiting = loading.without(restarting).only(lambda feeder: _time_on_workers(model, feeder))
        building = loading.without(restarting).without(waiting)
        if _outweighs_receipt(waiting):
            yield _waits_for_workers(waiting, pid)
        if _outweighs_receipt(building) and not (waiting.total_ns and _only_the_loader_itself(building)):
            yield _builds_batches(building, pid)
        if restarting.steps > 1:
            yield _restarts_workers(restarting)


def _time_on_workers(model: Model, feeder: Feeder) -> Intervals:
    waits = model.host.time_in(feeder, signatures.WAITS_FOR_WORKERS)
    return waits.plus(model.host.time_annotated(feeder, signatures.WORKERS_RANGE))


def _outweighs_receipt(held: HostTime) -> bool:
    """Workers win nothing on a batch that is as quick to build as it may be to receive."""
    return held.total_ns > held.stretches * max(tuning.host.BATCH_RECEIPT_NS)


def _only_the_loader_itself(building: HostTime) -> bool:
    """Beside workers, the loader's own bookkeeping on the main thread is nothing that the user can move."""
    profile = building.profile()
    return profile.share(signatures.TORCH_LOADER) > 0.5 > profile.share(signatures.FETCHES_A_BATCH)


def _builds_batches(building: HostTime, pid: int) -> Proposal:
    profile, spare = building.profile(), spare_cores(building.model.trace, pid)
    if profile.share(signatures.PINS) > 0.5:
        return _pins_batches(building, profile)
    message = f"The GPU waits while the main thread builds each batch: {building.extent()}."
    if spare == 0:
        return _ceiling(building, f"{message} No core is free for a worker.", _CHEAPER, profile)
    count = _workers_needed(building, building.total_ns, spare)
    if profile.total_ns and profile.share(signatures.TORCH_LOADER) < 0.5:
        advice = (
            "Move this work into a `Dataset` or a `collate_fn`, so that a `DataLoader` does it on "
            f"{counted(count, 'worker')}: `num_workers={count}`."
        )
    else:
        advice = f"Load on {counted(count, 'worker')}: {_set_workers(profile, count)}."
    return _on_workers(building, building.total_ns, count, spare, message, advice, profile)


def _waits_for_workers(waiting: HostTime, pid: int) -> Proposal:
    model, own = waiting.model, waiting.profile()
    waits = Intervals.merged(waiting.during.values())
    workers, spare = loader_workers(model.host, pid, waits), spare_cores(model.trace, pid)
    if not workers.count:
        message = f"The GPU waits while the main thread waits for the loader's workers: {waiting.extent()}."
        advice = (
            "Raise `num_workers` if cores are free. `overlapcheck run` shows the line that the workers are busy in."
        )
        return _ceiling(waiting, message, advice, own)
    whom = f"the loader's {counted(workers.count, 'worker')}"
    if workers.busy_share < tuning.host.BUSY_WORKERS_SHARE:
        message = (
            f"The GPU waits while the main thread receives each batch: {waiting.extent()}. "
            f"Meanwhile {whom} mostly idle, so more would not help."
        )
        advice = "Return a few large tensors for each batch, and let `pin_memory=True` receive them on another thread."
        return _ceiling(waiting, message, advice, own)
    message = f"The GPU waits for {whom}, which cannot keep up: {waiting.extent()}."
    profile = Profile.of(model.host, [(workers.fetching, waits)])
    if spare is not None and spare <= workers.count:
        return _ceiling(waiting, f"{message} No core is free for another.", _CHEAPER, profile)
    work_ns = float(model.window.within(workers.fetching.start, workers.fetching.end).sum())
    count = max(_workers_needed(waiting, work_ns, spare), workers.count + 1)
    advice = f"Go from {workers.count} to {count} workers: {_set_workers(own, count)}."
    return _on_workers(waiting, work_ns, count, spare, message, advice, profile)


def _pins_batches(pinning: HostTime, profile: Profile) -> Proposal:
    message = f"The GPU waits while the main thread pins each batch: {pinning.extent()}."
    by_the_loader = profile.share(signatures.TORCH_LOADER) > 0.5
    advice = (
        "Set `num_workers` to 1 or more. Only then does `pin_memory=True` pin on a thread of its own."
        if by_the_loader
        else "Drop this `pin_memory()`. A `DataLoader` with workers and `pin_memory=True` pins on its own thread."
    )
    return pinning.proposal(message, Remedy(advice), partial(_received, pinning), profile)


def _restarts_workers(restarting: HostTime) -> Proposal:
    profile = restarting.profile()
    option = "dataloader_persistent_workers" if profile.share(signatures.TRAINER) > 0.5 else "persistent_workers"
    message = f"The GPU waits while the loader stops and starts its workers: {restarting.extent()}."
    remedy = Remedy(f"Keep them from one epoch to the next, with `{option}=True`.")
    return restarting.proposal(message, remedy, restarting.removal, profile)


def _set_workers(profile: Profile, count: int) -> str:
    if profile.share(signatures.TRAINER) > 0.5:
        return f"`TrainingArguments(dataloader_num_workers={count}, dataloader_persistent_workers=True)`"
    return f"`DataLoader(..., num_workers={count}, persistent_workers=True)`"


def _workers_needed(held: HostTime, work_ns: float, spare: int | None) -> int:
    """Enough to stay well ahead of what other fixes may leave of the step. More would only take memory."""
    model = held.model
    on_gpu_ns = Intervals.union(model.ops.start, model.ops.end).shared_ns(model.window)
    in_usual_steps = pick(model.usual, model.calls.instance, False)
    beyond_dispatch_ns = np.maximum(model.host.other_ns - model.host.dispatch_limit_ns, 0)[in_usual_steps]
    receiving_ns = held.stretches * tuning.host.BATCH_RECEIPT_NS[Outlook.EXPECTED]
    on_host_ns = beyond_dispatch_ns.sum() / model.usual.mean() + receiving_ns
    rest_ns = max(min(model.window.total_ns - held.total_ns, max(on_gpu_ns, on_host_ns)), 1)
    needed = math.ceil(tuning.host.WORKER_HEADROOM_RATIO * work_ns / rest_ns)
    return min(max(needed, 2), tuning.host.ASSUMED_WORKERS if spare is None else spare)


def _on_workers(
    held: HostTime, work_ns: float, count: int, spare: int | None, message: str, advice: str, profile: Profile
) -> Proposal:
    """The batches arrive ready, but no faster than the workers build them together and one thread takes them over."""
    model, batches = held.model, held.stretches
    entries = model.nodes.entry[held.longest_held]
    batch, period_now_ns = Batch.uploaded_at(model, held.longest_held), model.recorded_ns / batches
    if batch.handover_ns(Outlook.EXPECTED) > tuning.host.LIMITING_HANDOVER_SHARE * period_now_ns:
        tensors = f"{size(batch.bytes)} in {counted(batch.tensors, 'tensor')}"
        why = f"Workers alone win little, since one thread has to take over the batch's {tensors}."
        return _ceiling(held, f"{message} {why}", f"{_SMALLER} {advice}", profile)

    def edit(outlook: Outlook) -> Edit:
        building_ns = work_ns / batches / (count * tuning.host.WORKER_SPEED_RATIO[outlook])
        period_ns = max(building_ns, min(batch.handover_ns(outlook), period_now_ns))
        return replace(_received(held, outlook), add=tuple(_supply(entries, count, period_ns)))

    cores = "The machine has a free core for each worker." if spare is None else None
    start_up = "Starting the workers takes a moment, once, and each holds its own copy of the dataset's Python objects."
    proposal = held.proposal(message, Remedy(advice), edit, profile)
    return replace(proposal, assumptions=tuple(filter(None, [cores, start_up, _handover_remark(batch)])))


def _handover_remark(batch: Batch) -> str | None:
    handover_ns = batch.handover_ns(Outlook.EXPECTED)
    if handover_ns <= max(tuning.host.BATCH_RECEIPT_NS):
        return None
    return f"With `pin_memory=True`, another thread takes each batch over, in about {duration(handover_ns)}. {_SMALLER}"


def _supply(entries: NodeIds, workers: int, period_ns: float) -> Iterator[TimedEdges]:
    """No batch is taken before it is due. The workers build ahead while a step is slow, but only two batches each."""
    due_ns = np.arange(len(entries), dtype=np.float64) * period_ns
    yield TimedEdges.of(np.full_like(entries, entries[0]), entries, Edge.THREAD, due_ns)
    # Taking a batch starts the one that is two rounds later, which needs one round. Doubling keeps the edges few.
    distance = 2 * workers
    while distance < len(entries):
        yield TimedEdges.of(entries[:-distance], entries[distance:], Edge.THREAD, (distance - workers) * period_ns)
        distance *= 2


def _received(held: HostTime, outlook: Outlook) -> Edit:
    return held.removal(outlook, left_ns=tuning.host.BATCH_RECEIPT_NS[outlook])


def _ceiling(held: HostTime, message: str, advice: str, profile: Profile) -> Proposal:
    return replace(held.proposal(message, Remedy(advice), held.removal, profile), role=Role.CEILING)


RULE = Rule(
    __name__, __doc__, Group.OTHER, propose=propose, lifts=Lifts.NOTHING, part_of=host_gap.RULE, seen_on_host=True
)
