"""Which waits can go, and the remedy that fits each."""

import re

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.advice import statements
from overlapcheck.analyzers.advice.copies import download_remedy, host_time_after, trainer_remedy
from overlapcheck.analyzers.advice.needs import Need, needs
from overlapcheck.analyzers.advice.scene import Framework, Scene, scene_of
from overlapcheck.analyzers.base.arrays import Bools, mask_of, pick
from overlapcheck.analyzers.base.ids import CallIds
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.proposals.examples import example
from overlapcheck.analyzers.proposals.proposals import Remedy
from overlapcheck.analyzers.proposals.wait_edits import orders_streams, with_buffers
from overlapcheck.analyzers.window.activity import WAITS
from overlapcheck.trace.kinds import Library

_MASKS = ("aten::index", "aten::nonzero", "aten::masked_select", "aten::index_put_")
_WAITS_AND_READS = (
    r"(?i)sync|wait|query|ready|done|item|tolist|cpu|numpy|get|array|copy|value|\bto\b|__\w+__|tensor_str|elapsed"
    r"|function_call"
)
_KEEP_ON_GPU = (
    "Keep the value on the GPU, where later work can use it too. Read it after the loop, or every few iterations."
)
_CLOCKS = r"perf_counter|time\.time|monotonic|default_timer|chrono|clock_gettime|gettimeofday|MPI_Wtime"


def liftable(model: Model) -> Bools:
    """By call: a wait that comes too early, and whose data nothing is seen to need."""
    return np.asarray(model.waits.early & (needs(model) == Need.NONE))


def before_host_work(model: Model, staying: Bools) -> Bools:
    """By call: a wait that ends its step, where the host and the GPU each rest for a fair part of the other's work.

    A step's last waits can only go together, so none does if one of them is `staying`.
    """
    calls, waits = model.calls, model.waits
    waiting = model.activity.calls_of(*WAITS) | model.holds.by_copy
    closing = model.calls_in_window(waiting & waits.ends_step & ~waits.early & ~waits.guards_ring)
    needed = waits.feedback | (needs(model) != Need.NONE) | staying
    bound = mask_of(calls.instance[closing[needed[closing]]], model.instances)
    closing = closing[~bound[calls.instance[closing]]]
    if model.instances <= 2 or not len(closing):
        return np.zeros(len(calls), np.bool_)
    instance = calls.instance[closing]
    held_ns = np.bincount(instance, (calls.end - calls.start)[closing], model.instances)
    working_ns = np.full(model.instances, np.inf)
    np.minimum.at(working_ns, instance, host_time_after(model, closing))
    least_ns = tuning.rules.ACROSS_STEPS_SHARE * model.recorded_steps.median_ns
    takes_turns = np.median(np.minimum(held_ns, working_ns)) >= least_ns
    return mask_of(closing if takes_turns else closing[:0], len(calls))


def reads_values(model: Model, waits: CallIds) -> bool:
    """Most of these waits fetch a number or a small array."""
    fetched = pick(model.ops.bytes, model.waits.download[waits], np.inf)
    asked_for = model.holds.by_copy[waits] | model.waits.completes_copy[waits]
    return bool((fetched <= np.where(asked_for, tuning.rules.SMALL_COPY_BYTES, tuning.model.SCALAR_BYTES)).mean() > 0.5)


def can_be_removed(scene: Scene) -> bool:
    """No option takes the waits out of `generate()`, or out of a library's model, so the plan cannot count on them."""
    return scene.framework is not Framework.GENERATE and not scene.in_librarys_model


def wait_remedy(model: Model, waits: CallIds) -> Remedy:
    scene = scene_of(model, waits)
    if scene.in_librarys_model:
        return Remedy(
            "The model's own code waits, as Hugging Face's does to check an attention mask. No option of the loop "
            "removes that. Compiling the model can, and so can batches that need no mask."
        )
    if scene.framework is None and scene.library != Library.CUDA and not _asked_to_wait(scene.place.library_frame):
        return Remedy(
            f"`{scene.place.library_frame}` waits inside, so the wait cannot be moved. Call it less often, on more "
            "data at once, or use a form of it that does not check its result on the host."
        )
    if reads_values(model, waits):
        return _value_remedy(scene)
    if orders_streams(model, waits):
        return with_buffers(model, edge_remedy(scene), waits)
    downloads = model.waits.download[waits]
    if (downloads >= 0).mean() > 0.5 and _host_works_after(model, waits):
        return download_remedy(model, np.unique(downloads[downloads >= 0]), deferred=True)
    return with_buffers(model, _plain_remedy(scene, bool(model.waits.ends_step[waits].any())), waits)


def sampled_wait_remedy(model: Model, reads: bool) -> Remedy:
    if reads:
        return Remedy(_KEEP_ON_GPU, example("keep-on-gpu", model.trace.info.library))
    return Remedy("Submit all the work first, and call `block_until_ready` once, where the results are used.")


def edge_remedy(scene: Scene) -> Remedy:
    how = "`!$acc wait(producer) async(consumer)`" if scene.fortran else "an event"
    text = f"Do not just delete it: add {how} wherever one stream uses another's result, and wait once at the end."
    return Remedy(text, scene.example("event-edge"))


def _asked_to_wait(library_frame: str | None) -> bool:
    """The user's line itself waits or reads, as opposed to a library function that does so for its own ends."""
    return library_frame is None or bool(re.search(_WAITS_AND_READS, library_frame))


def _host_works_after(model: Model, waits: CallIds) -> bool:
    return bool(np.median(host_time_after(model, waits)) >= tuning.rules.HOST_USE_NS)


def timer_remedy(scene: Scene) -> Remedy | None:
    if not re.search(_CLOCKS, f"{scene.code}\n{statements.following_lines(scene.place)}"):
        return None
    text = "This wait serves a timer. Time with events, and read them after the loop."
    return Remedy(text, scene.example("event-timers"))


def _plain_remedy(scene: Scene, ends_steps: bool) -> Remedy:
    if timer := timer_remedy(scene):
        return timer
    if scene.fortran:
        return Remedy("Give the loop's directives one `async` queue, and `!$acc wait` where the host uses the results.")
    if ends_steps:
        text = "Overlap across steps: let the host start the next one while the GPU finishes, and wait after the loop."
    else:
        text = "Submit every chunk first, then wait once where the results are used."
    return Remedy(text, scene.example("wait-once"))


def _value_remedy(scene: Scene) -> Remedy:
    match scene.framework:
        case Framework.TRAINER:
            return trainer_remedy()
        case Framework.LIGHTNING:
            return Remedy(
                "Lightning reads logged values for its progress bar and its loggers. Log tensors without "
                "`prog_bar=True`, or raise the bar's `refresh_rate`, and raise the Trainer's `log_every_n_steps`."
            )
        case Framework.GENERATE:
            return Remedy(
                "`generate()` reads after each token whether to stop, and has no option not to. Put more prompts in "
                "each call, or decode in a loop of your own that checks every few tokens."
            )
    in_pytorch = scene.library == Library.PYTORCH
    if scene.place.operator in _MASKS or (not scene.place.library_frame and statements.indexes_by_mask(scene.code)):
        return Remedy(
            "Indexing with a mask must learn the size of its result. Keep the shape instead: zero the other elements "
            "with `where`, and divide any mean by the mask's sum, or the zeros will count in it.",
            scene.example("masked-mean"),
            suggestion=scene.suggest(statements.with_mask_applied_in_place(scene.place) if in_pytorch else None),
        )
    if statements.decides_a_branch(scene.code):
        return Remedy(
            "The value decides a branch. Test it only every tenth iteration or so, if running on that far is harmless, "
            "or choose on the GPU with `where`."
        )
    return Remedy(
        _KEEP_ON_GPU,
        scene.example("keep-on-gpu"),
        suggestion=scene.suggest(statements.with_value_kept_on_gpu(scene.code) if in_pytorch else None),
    )
