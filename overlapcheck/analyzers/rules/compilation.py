"""The loop compiles again and again.

`torch.compile`, `jax.jit`, Triton and CuPy compile for the shapes and constants that they see, and again for each new
one. Each time takes from tens of milliseconds to minutes, while the GPU idles. Compiling at start-up is no finding.

**Fix.** Pad or bucket the inputs to a few shapes, and pass changing numbers as arrays. `torch.compile` can also make
one program for all sizes, with `dynamic=True`.

**Prediction.** The time in the compiler goes, and those steps dispatch as fast as the others. The GPU's work stays as
recorded, so padding costs extra. This needs samples of the host or the compiler's annotations; without them, `host-gap`
says when its gaps end in module loads.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import where
from overlapcheck.analyzers.base.phrases import duration
from overlapcheck.analyzers.host import signatures
from overlapcheck.analyzers.host.activity import HostCause
from overlapcheck.analyzers.host.lines import Profile
from overlapcheck.analyzers.model.links import Outlook
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.proposals.host_time import HostTime
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, Remedy
from overlapcheck.analyzers.replay.replay import Edit
from overlapcheck.analyzers.rules import Lifts, Rule, host_gap
from overlapcheck.trace.kinds import CallKind

_PAD = "Pad or bucket the inputs to a few shapes"
_COMPILERS = {
    "`torch.compile`": (
        signatures.TORCH_COMPILER,
        f"{_PAD}, or compile for all sizes with `torch.compile(..., dynamic=True)`. Pass a number that changes as a "
        "tensor. `TORCH_LOGS=recompiles` prints what changed.",
    ),
    "JAX": (
        signatures.JAX_COMPILER,
        f"{_PAD}, and call `jax.jit` once, outside the loop. `JAX_EXPLAIN_CACHE_MISSES=1` prints what changed.",
    ),
}
_ANY_COMPILER = "The program", f"{_PAD}, and pass a number that changes as an argument, not as part of the source."


def propose(model: Model) -> Iterator[Proposal]:
    compiling = HostTime.of(model, HostCause.COMPILATION)
    if compiling.steps <= 1:  # start-up lies outside the window, and a single late compilation is a slow step
        return
    profile = compiling.profile()
    who, advice = _compiler(profile)
    each_ns = compiling.total_ns / compiling.steps
    message = f"{who} compiles in {compiling.steps:,} of {model.instances:,} steps, for {duration(each_ns)} each."
    proposal = compiling.proposal(message, Remedy(advice), partial(_without_compiling, compiling), profile)
    yield replace(proposal, count=1, assumptions=("The kernels take as long as they do now, padded or not.",))


def _compiler(profile: Profile) -> tuple[str, str]:
    known = ((who, advice) for who, (frames, advice) in _COMPILERS.items() if profile.share(frames) > 0.5)
    return next(known, _ANY_COMPILER)


def _without_compiling(compiling: HostTime, outlook: Outlook) -> Edit:
    """The steps that compile also load what was compiled, and run it for the first time, which is slow on the host."""
    model, other_ns = compiling.model, compiling.model.host.other_ns
    compiles = np.isin(model.calls.instance, model.calls.instance[compiling.calls])
    loads = where(model.activity.calls_of(CallKind.MODULE_LOAD) & compiles)
    elsewhere = model.calls_in_window(~compiles)
    longest_elsewhere_ns = other_ns[elsewhere].max() if len(elsewhere) else np.inf
    first_runs = where(compiles & (other_ns > max(longest_elsewhere_ns, tuning.host.SLOWEST_DISPATCH_NS)))
    removal = compiling.removal(outlook)
    return replace(
        removal,
        cut_host=(*removal.cut_host, (first_runs, other_ns[first_runs] - longest_elsewhere_ns)),
        scale=((model.nodes.entry[loads], 0.0), (model.nodes.exit[loads], 0.0)),
    )


RULE = Rule(
    __name__, __doc__, Group.OTHER, propose=propose, lifts=Lifts.NOTHING, part_of=host_gap.RULE, seen_on_host=True
)
