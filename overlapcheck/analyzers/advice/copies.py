"""The remedy for a slow or blocking copy. It is the whole edit, whichever rule asks, so its findings read as one."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.advice import statements
from overlapcheck.analyzers.advice.scene import Framework, Scene, scene_of, uses_data_loader
from overlapcheck.analyzers.base.arrays import Bools, Floats, Ints, Neighbours, is_any, pick, where
from overlapcheck.analyzers.base.ids import CallIds, OpIds
from overlapcheck.analyzers.base.phrases import duration, size
from overlapcheck.analyzers.model.dataflow import upload_sources
from overlapcheck.analyzers.model.links import Outlook
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.proposals.examples import example
from overlapcheck.analyzers.proposals.proposals import Remedy
from overlapcheck.analyzers.proposals.wait_edits import with_buffers
from overlapcheck.trace.kinds import Library, OpKind, ProcessRole, UploadSource

_PINNING_GB_S = 1.0
"""Only quoted, as a rough figure: the rate differs several times over between hosts."""
_OPENACC = "Give the `update` or data directive an `async` queue, and compile with `-gpu=mem:separate:pinnedalloc`."
_PINS_WITH = {
    Library.PYCUDA: "`pagelocked_empty`",
    Library.CUPY: "`cupyx.empty_pinned`",
    Library.PYTORCH: "`pin_memory`",
    Library.CUDA: "`cudaMallocHost`",
}
_WITHOUT_BLOCKING = {
    Library.PYCUDA: "with the `_async` call on a stream (`In`, `Out`, `get` and `set` block)",
    Library.PYTORCH: "with `non_blocking=True`",
}


def copy_remedy(model: Model, copies: OpIds) -> Remedy:
    """For copies at one place and in one direction."""
    if model.activity.ops_of(OpKind.DOWNLOAD)[copies].any():
        return download_remedy(model, copies)
    return upload_remedy(model, copies)


def trainer_remedy() -> Remedy:
    return Remedy(
        'Give TrainingArguments `accelerator_config={"non_blocking": True}`, so that uploads do not wait, and '
        "`logging_nan_inf_filter=False`, so that the loss is not read after each batch. A NaN then shows in the log.",
        example("trainer-no-waits", Library.PYTORCH),
        change="options",
    )


def upload_remedy(model: Model, uploads: OpIds, staged: bool = False) -> Remedy:
    """With `staged`, a library copies each pageable array to a pinned buffer of its own first."""
    scene = scene_of(model, _calls_of(model, uploads))
    pageable = staged or bool(model.ops.pageable[uploads].any())
    if remedy := _upload_by_framework(scene, pageable):
        return remedy
    how = _without_blocking(scene)
    in_pytorch = scene.library == Library.PYTORCH
    non_blocking = scene.suggest(statements.with_non_blocking_uploads(scene.code) if in_pytorch else None)
    if is_tiny(model, uploads):
        if statements.uploads_a_literal(scene.code):
            text = "This value never changes, so make it once, before the loop. It needs no pinning and no stream."
            return Remedy(text, scene.example("constant"), change="upload")
        text = f"If this small value never changes, make it once, before the loop. Otherwise upload it {how}."
        return Remedy(text, suggestion=non_blocking if pageable else None, change="upload")
    if in_pytorch and pageable and uses_data_loader(model, scene.place):
        text = (
            "Give the DataLoader `pin_memory=True`, and upload with `non_blocking=True`. It needs workers too, or the "
            "main thread does the pinning and little is won."
        )
        return Remedy(text, scene.example("loader-pinning"), suggestion=non_blocking, change="upload")
    once = each_used_once(model, uploads, staged)
    if once or _is_refilled(model, uploads):
        why = _why_not_pin_each(model, uploads) if once else ""
        text = (
            f"{why}Double-buffer first: produce the data straight into two pinned buffers in turn, and upload {how}. "
            "Wait for a buffer's last upload before refilling it."
        )
        text += " Copying into them from other memory would cost about what it saves." if pageable else ""
        if in_pytorch and pageable and "next(" in (scene.place.excerpt or ""):
            text += " If a DataLoader makes the batches, give it workers and `pin_memory=True` instead."
        return Remedy(text, scene.example("upload-ring"), change="upload")
    until = "Leave each buffer unchanged until a wait covers its copy."
    if not pageable:
        text = f"The memory is pinned already, so upload {how}. {until}"
        return Remedy(text, scene.example("async-upload"), suggestion=non_blocking, change="upload")
    text = f"{_pin_once(model, uploads, scene, staged)} Then upload {how}. {until}"
    text += " Produce data that is used only once straight into two such buffers, in turn." if staged else ""
    return Remedy(text, scene.example("pinned-upload"), change="upload")


def download_remedy(model: Model, downloads: OpIds, deferred: bool | None = None) -> Remedy:
    """`deferred` says whether the host uses each result before the next; by default the time after them tells."""
    calls = _calls_of(model, downloads)
    scene, pageable = scene_of(model, calls), bool(model.ops.pageable[downloads].any())
    if scene.library == Library.JAX:
        text = "Call `copy_to_host_async()` on each result, submit the next work, and only then convert the result."
        return Remedy(text, change="download")
    if scene.fortran:
        return Remedy(f"{_OPENACC} Put `!$acc wait` before the host reads the data.", change="download")
    if (scene.place.library_frame or "").startswith("torch.serialization"):
        text = "Save less often, or copy the state into pinned tensors that you keep, and save those from a thread."
        return Remedy(text, change="download")
    how = _without_blocking(scene)
    if deferred is None:
        host_uses = len(calls) and np.median(host_time_after(model, calls)) >= tuning.rules.HOST_USE_NS
        deferred = bool(host_uses or _reuse_host_buffer(model, downloads).mean() > 0.5)
    once = pageable and each_used_once(model, downloads)
    if deferred or once:
        why = _why_not_pin_each(model, downloads) if once else ""
        first = "" if scene.library == Library.PYTORCH else "Double-buffer first, with two pinned buffers. "
        text = (
            f"{why}{first}Use each result one step late: download {how}, submit the next work, and only then wait "
            "for the previous download and use it."
        )
        text += " Copying each result out again would cost about what this saves." if once else ""
        return Remedy(text, scene.example("deferred-download"), change="download")
    wait = "Wait before the host reads a result: until then it holds old data."
    if not pageable:
        remedy = Remedy(f"The memory is pinned already, so download {how}. {wait}", scene.example("async-download"))
    elif scene.library == Library.PYTORCH:
        text = f'Download with `.to("cpu", non_blocking=True)`, for which PyTorch pins the result. {wait}'
        remedy = Remedy(text, scene.example("pinned-download"))
    else:
        text = f"{_pin_once(model, downloads, scene)} Then download into them {how}. {wait}"
        remedy = Remedy(text, scene.example("pinned-download"))
    return replace(with_buffers(model, remedy, calls) if len(calls) else remedy, change="download")


def host_time_saved_ns(model: Model, uploads: OpIds) -> Callable[[Outlook], Floats]:
    """By upload: what the remedy for pageable memory takes out of the host's time before it. It can also add to it."""
    calls = model.ops.call[uploads]
    scene, gap_ns, moved = scene_of(model, calls), model.host.other_ns[calls], model.ops.bytes[uploads]
    has_workers = (model.trace.processes["role"] == ProcessRole.LOADER).any()
    if scene.library == Library.PYTORCH and has_workers and uses_data_loader(model, scene.place):
        return lambda outlook: np.minimum(moved / tuning.rules.UNMAPPING_GB_S[outlook], gap_ns)
    if _is_refilled(model, uploads):
        return lambda outlook: -np.minimum(moved / tuning.rules.COOLED_BUFFER_GB_S[outlook], gap_ns)
    return lambda _: np.zeros(len(uploads))


def is_tiny(model: Model, copies: OpIds) -> bool:
    """Values rather than data: they cost the call and the wait, and no time on the link."""
    return bool((model.ops.bytes[copies] <= tuning.model.PARAMETER_BYTES).all())


def each_used_once(model: Model, copies: OpIds, staged: bool = False) -> bool:
    """No host buffer comes round again, so pinning it could never pay.

    A library's staging hides its sources. A program that keeps every download is taken to pass over its input once.
    """
    if staged:
        large = model.ops.pageable & (model.ops.bytes > tuning.rules.SMALL_COPY_BYTES)
        copies = model.ops_in_window(large & model.activity.ops_of(OpKind.DOWNLOAD))
    address = _host_addresses(model, copies)
    steps = len(np.unique(model.ops.instance[copies]))
    if steps < tuning.rules.SINGLE_USE_STEPS or not (address > 0).all():
        return False
    return len(np.unique(address)) == len(address)


def host_time_after(model: Model, calls: CallIds) -> Floats:
    """By call: how long its thread then spends outside CUDA before it submits more."""
    every = model.calls
    submitting = where(every.op >= 0)
    following = Neighbours(submitting, every.thread[submitting]).after(calls, every.thread[calls])
    order = np.argsort(every.thread, kind="stable")
    outside_ns = np.empty(len(every))
    outside_ns[order] = np.cumsum(np.where(every.previous >= 0, every.start - every.end[every.previous], 0)[order])
    return np.where(following >= 0, outside_ns[following] - outside_ns[calls], 0)


def _upload_by_framework(scene: Scene, pageable: bool) -> Remedy | None:
    if scene.framework is Framework.TRAINER:
        remedy = trainer_remedy()
        return remedy.after("Leave `dataloader_pin_memory` on.") if pageable else remedy
    if scene.framework is Framework.LIGHTNING:
        text = "Give the DataLoader `pin_memory=True` and workers. Lightning already uploads without blocking."
    elif scene.framework is Framework.GENERATE:
        text = "`generate()` uploads these small values itself, on every call. Put more prompts in each call."
    elif scene.library == Library.JAX:
        text = "Call `jax.device_put` on the next batch while this one computes, and once only for what never changes."
    elif scene.fortran:
        text = f"{_OPENACC} Leave the host array unchanged until `!$acc wait`."
    else:
        return None
    return Remedy(text, change="upload")


def _without_blocking(scene: Scene) -> str:
    if re.search(r"non_blocking=True|blocking=False|_async\(|Async\(", scene.code):
        return "as now"
    return _WITHOUT_BLOCKING.get(scene.library, "asynchronously on a stream")


def _calls_of(model: Model, copies: OpIds) -> CallIds:
    calls: CallIds = model.ops.call[copies]
    return calls[calls >= 0]


def _host_addresses(model: Model, copies: OpIds) -> Ints:
    source, destination = (model.activity.op_column(side, 0)[copies] for side in ("source", "destination"))
    return np.where(model.activity.ops_of(OpKind.UPLOAD)[copies], source, destination)


def _reuse_host_buffer(model: Model, copies: OpIds) -> Bools:
    """By copy. Where chunks share only their buffer on the GPU, the stream's order protects that."""
    address = _host_addresses(model, copies)
    as_next = address[1:] == address[:-1]
    return np.asarray(model.waits.reuses_buffer[copies] & (np.r_[as_next, True] | np.r_[True, as_next]))


def _is_refilled(model: Model, uploads: OpIds) -> bool:
    source = upload_sources(model.activity, pick(model.calls.site, model.ops.call[uploads]))
    shared = _reuse_host_buffer(model, uploads) & ~is_any(source, UploadSource.ITEM)
    return bool((shared | is_any(source, UploadSource.REFILL)).mean() > 0.5)


def _pin_once(model: Model, copies: OpIds, scene: Scene, staged: bool = False) -> str:
    address = _host_addresses(model, copies)
    moved = model.ops.bytes[copies]
    text = f"Allocate the host buffers pinned, with {_PINS_WITH[scene.library]}, once before the loop"
    if staged or not (address > 0).all():  # a staged copy's address is the library's buffer
        each = f"{size(moved.mean())} takes roughly {duration(moved.mean() / _PINNING_GB_S)}"
        return f"{text}. Pinning {each}, so it pays only for buffers that are copied many times."
    total = moved[np.unique(address, return_index=True)[1]].sum()
    return f"{text}: {size(total)} takes roughly {duration(total / _PINNING_GB_S)} to pin."


def _why_not_pin_each(model: Model, copies: OpIds) -> str:
    cost = duration(model.ops.bytes[copies].mean() / _PINNING_GB_S)
    return f"No array here is copied twice, and pinning one (roughly {cost}) pays only if it is copied many times. "
