"""`CUDA_LAUNCH_BLOCKING` is on.

With this debugging switch, every kernel launch returns only when the kernel has finished. A script can set it in
`os.environ` before CUDA starts, where a profiler does not see it, so launches that all outlast their kernels count too.

**Fix.** Remove the variable from the shell, the job script, the container and the program.

**Prediction.** Launches return at once, and other threads no longer wait for the interpreter's lock behind them.
"""

from collections.abc import Iterator

from overlapcheck.analyzers.diagnosis import Confidence
from overlapcheck.analyzers.model.holds import launch_blocking_is_set
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.ordering import Edge
from overlapcheck.analyzers.proposals.lock_edits import with_interpreter_released
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, Remedy, how_often
from overlapcheck.analyzers.replay.replay import Edit
from overlapcheck.analyzers.rules import Lifts, Rule

_UNSET = Remedy("Unset `CUDA_LAUNCH_BLOCKING`: in the shell, the job script, the container and `os.environ`.")


def propose(model: Model) -> Iterator[Proposal]:
    launches = model.calls_in_window(model.holds.launch_blocking)
    if not len(launches):
        return
    seen, returns = launch_blocking_is_set(model.activity), model.nodes.exit[launches]
    cause = (
        "CUDA_LAUNCH_BLOCKING=1 makes each launch wait"
        if seen
        else "As under CUDA_LAUNCH_BLOCKING=1, each launch waits"
    )
    kernels = model.calls.op[launches]
    edit = Edit(
        drop=model.edges_into(returns, Edge.BLOCKING_LAUNCH),
        shorten=((model.edges_into(model.nodes.of_op[kernels], Edge.SUBMIT), model.starts.launch_lag_ns),),
        scale=((returns, 0.0),),
    )
    yield Proposal(
        f"{cause} for its kernel to finish, {how_often(model, launches)}.",
        _UNSET,
        launches,
        kernels,
        with_interpreter_released(model, edit, launches),
        confidence=Confidence.PROVEN if seen else Confidence.LIKELY,
    )


RULE = Rule(__name__, __doc__, Group.EARLY_SYNCS, propose=propose, lifts=Lifts.NOTHING)
