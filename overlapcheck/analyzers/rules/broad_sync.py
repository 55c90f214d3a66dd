"""A wait covers the whole device where one event edge or one stream would do.

A device-wide wait between two streams' work does order them, but it also waits for every other stream and keeps the
host from submitting. **Deleting it alone makes a race.**

**Fix.** Record an event on the producing stream and make the consuming stream wait for it. The host then never blocks.
Where the host itself needs a result, wait for that stream or event only.

**Prediction.** Each wait becomes edges: an upload before the kernel that it feeds, a kernel before its download, and
kernels of different streams in their recorded order. A wait that gathers the same kernel from several streams between
iterations is taken for a real barrier and left alone.
"""

from collections.abc import Iterator

from overlapcheck.analyzers.advice.scene import scene_of
from overlapcheck.analyzers.advice.waits import edge_remedy, liftable, timer_remedy
from overlapcheck.analyzers.base.arrays import Ints, where
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.places import by_place
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, Remedy, how_often
from overlapcheck.analyzers.proposals.wait_edits import (
    covers_several_streams,
    held_up,
    independence,
    lift,
    narrow,
    orders_streams,
    with_buffers,
)
from overlapcheck.analyzers.rules import Lifts, Rule

_NARROWER = Remedy("Keep a wait here, but for the stream or event whose result the host needs.")


def propose(model: Model) -> Iterator[Proposal]:
    for calls in by_place(model, where(liftable(model) & covers_several_streams(model))):
        yield Proposal(
            f"The host waits for the whole device before it submits the next work, {how_often(model, calls)}.",
            _remedy(model, calls),
            calls,
            held_up(model, calls),
            lift(model, calls),
            assumptions=independence(model, calls),
        )
    needed = model.calls_in_window(model.waits.feedback & ~model.waits.ends_step & covers_several_streams(model))
    if len(needed):
        yield Proposal(
            f"The host waits for the whole device where it needs one stream's result, {how_often(model, needed)}.",
            _NARROWER,
            needed,
            held_up(model, needed),
            narrow(model, needed),
            assumptions=("The host needs only the work that it submitted last.",),
        )


def _remedy(model: Model, waits: Ints) -> Remedy:
    scene = scene_of(model, waits)
    only_times = None if orders_streams(model, waits) else timer_remedy(scene)
    return with_buffers(model, only_times or edge_remedy(scene), waits)


RULE = Rule(__name__, __doc__, Group.EARLY_SYNCS, propose=propose, lifts=Lifts.HOST_WAITS)
