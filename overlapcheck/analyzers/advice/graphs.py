"""The remedy for slow launches: a graph, by the framework's own option where it has one, and what blocks capture."""

import numpy as np

from overlapcheck.analyzers.advice import statements
from overlapcheck.analyzers.advice.scene import Framework, Scene, frameworks_in, scene_of
from overlapcheck.analyzers.base.arrays import Bools, mask_of, pick, where
from overlapcheck.analyzers.base.ids import CallIds
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.places import locations
from overlapcheck.analyzers.proposals.examples import example
from overlapcheck.analyzers.proposals.proposals import Remedy
from overlapcheck.analyzers.window.activity import MEMORY_CALLS, WAITS
from overlapcheck.trace.kinds import CallKind, Library, OpKind

_MOST_NAMED = 3
_COMPILES = "The first steps then compile, which can take a minute, and each new shape compiles again."
_CAPTURE = "Capture the launches once in a CUDA graph and replay that, or fuse the kernels. Shapes must stay fixed."
_ALREADY = (
    "The model runs as a graph already, and these launches are the framework's own, around it. Give each step more "
    "work, such as a larger batch, or capture the whole step in a loop of your own."
)
_COMPILES_THE_MODEL = (Framework.GENERATE, Framework.TRAINER, Framework.LIGHTNING)


def compiles_only_the_model(model: Model) -> bool:
    """The framework's option puts the model in a graph, but not the loop around it, with its sampling or optimizer."""
    return any(framework in _COMPILES_THE_MODEL for framework in frameworks_in(model))


def in_model(model: Model) -> Bools:
    """By call. Where the trace does not say, it counts as inside."""
    return pick(model.trace.sites["in_model"].fill_null(True).to_numpy(), model.calls.site, True)


def has_its_graph(model: Model) -> bool:
    """The framework's option is set."""
    launches = model.calls_in_window(model.activity.calls_of(CallKind.GRAPH_LAUNCH) & in_model(model))
    return compiles_only_the_model(model) and len(launches) >= model.instances


def graph_remedy(model: Model, launches: CallIds) -> Remedy:
    scene, frameworks = scene_of(model, launches), frameworks_in(model)
    if (scene.place.library_frame or "").endswith("zero_grad"):
        return Remedy("Call `zero_grad(set_to_none=True)`, which launches nothing, in place of a kernel a parameter.")
    if has_its_graph(model):
        return Remedy(_ALREADY)
    if Framework.GENERATE in frameworks:
        return Remedy(
            f"Give `generate()` a static cache, with which it compiles its decoding step into a graph. {_COMPILES}",
            example("static-cache", scene.library),
            suggestion=scene.suggest(statements.with_static_cache(scene.code)),
        )
    if Framework.TRAINER in frameworks:
        return Remedy(
            f"Let the Trainer compile the model into graphs, and pad batches to one shape. {_COMPILES} With gradient "
            "accumulation leave the mode out, which fuses kernels but wins less. The optimizer's launches remain.",
            example("trainer-compile", scene.library),
        )
    if Framework.LIGHTNING in frameworks:
        text = f"Compile the LightningModule into graphs before passing it to `fit`. {_COMPILES}"
        return Remedy(text, example("reduce-overhead", scene.library))
    if scene.library == Library.JAX:
        text = "Compile the whole step as one function, with its loops inside. Each new shape compiles again."
        return Remedy(text, scene.example("graph"))
    if scene.fortran:
        return Remedy("Give consecutive compute regions one `async` queue, and fuse neighbouring loops into one.")
    blockers = _blockers(model, launches)
    if Framework.COMPILED in frameworks:
        text = f"The model is compiled already, so let `torch.compile` launch it as a graph. {_COMPILES}{blockers}"
        return Remedy(text, scene.example("reduce-overhead"))
    streams = " More streams cannot help." if model.computes_on_several_streams else ""
    return Remedy(f"{_CAPTURE}{streams}{_aside(scene, model)}{blockers}", scene.example("graph"))


def _aside(scene: Scene, model: Model) -> str:
    if scene.library == Library.PYCUDA:
        return " PyCUDA has no graph API, so this needs the cuda-bindings package."
    steps_optimizer = model.trace.sites["library_frame"].str.contains(r"^torch\.optim\.").any()
    return " Give the optimizer `capturable=True`, if it has that option." if steps_optimizer else ""


def _blockers(model: Model, launches: CallIds) -> str:
    """What capture refuses, or would freeze, between a step's first and last launch."""
    calls, activity = model.calls, model.activity
    first, last = np.full(model.instances + 1, len(calls)), np.full(model.instances + 1, -1)
    np.minimum.at(first, calls.instance[launches], launches)
    np.maximum.at(last, calls.instance[launches], launches)
    position = np.arange(len(calls))
    among = (calls.instance >= 0) & (position > first[calls.instance]) & (position < last[calls.instance])
    among &= mask_of(calls.process[launches], len(calls))[calls.process]
    uploads = pick(activity.ops_of(OpKind.UPLOAD), calls.op, False)
    after_upload = pick(uploads, calls.previous, False) & model.waits.completes_copy
    kinds = {
        "the wait": (activity.calls_of(*WAITS) | model.holds.by_copy) & ~uploads & ~after_upload,
        "the upload": uploads,
        "the allocation or free": activity.calls_of(*MEMORY_CALLS),
    }
    found = []
    for what, mask in kinds.items():
        places = [
            f"{place} (inside {place.library_frame})" if place.library_frame else str(place)
            for place in locations(model, where(mask & among))
        ]
        if places:
            more = " and elsewhere" if len(places) > _MOST_NAMED else ""
            found.append(f"{what} at {', '.join(places[:_MOST_NAMED])}{more}")
    if not found:
        return ""
    return f" These cannot be captured, so move them out first or capture only between them: {'; '.join(found)}."
