"""Wraps PyCUDA's extension module, and says which driver call each of its functions makes.

Everything else in PyCUDA (gpuarray, prepared calls, In and Out) is Python that ends in these functions.
The parameters of each description carry PyCUDA's own names, so that keyword arguments bind.
"""

import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial, wraps
from typing import Any

from .recorder import Call, Recorder, Work
from .window import clock_ns

Describe = Callable[..., Call]

_PLAIN_FUNCTIONS = {
    "mem_alloc": "cuMemAlloc",
    "mem_alloc_pitch": "cuMemAllocPitch",
    "managed_empty": "cuMemAllocManaged",
    "pagelocked_empty": "cuMemHostAlloc",
    "register_host_memory": "cuMemHostRegister",
    "module_from_buffer": "cuModuleLoadDataEx",
    "module_from_file": "cuModuleLoad",
}
_FREES = (
    ("DeviceAllocation", "free", "cuMemFree"),
    ("PagelockedHostAllocation", "free", "cuMemFreeHost"),
    ("RegisteredHostMemory", "unregister", "cuMemHostUnregister"),
    ("Array", "free", "cuArrayDestroy"),
)
_POOLS = (("DeviceMemoryPool", "cuMemAlloc", "cuMemFree"), ("PageLockedMemoryPool", "cuMemHostAlloc", "cuMemFreeHost"))
_NAME, _RESOURCES, _FREE = "_overlapcheck_name", "_overlapcheck_resources", "_overlapcheck_free"
_SIDE = "_overlapcheck_"


def wrap_pycuda(cuda: Any, recorder: Recorder) -> None:
    def record(owner: Any, attribute: str, describe: Describe) -> None:
        if hasattr(owner, attribute):  # PyCUDA leaves out what its CUDA version lacks
            setattr(owner, attribute, _recorded(recorder, getattr(owner, attribute), describe))

    for function, name in _PLAIN_FUNCTIONS.items():
        record(cuda, function, partial(_plain, name))
    for function, describe in (*_copies(), *_memsets()):
        record(cuda, function, describe)
    for kind, name in (("Memcpy2D", "cuMemcpy2D"), ("Memcpy3D", "cuMemcpy3D"), ("Memcpy3DPeer", "cuMemcpy3DPeer")):
        _remember_sides(getattr(cuda, kind))
        record(getattr(cuda, kind), "__call__", partial(_pitched_copy, name))
    record(cuda.Function, "_launch_kernel", _launch)
    record(cuda.Stream, "synchronize", lambda self: Call("cuStreamSynchronize", self))
    record(cuda.Stream, "is_done", lambda self: Call("cuStreamQuery", self))
    record(cuda.Stream, "wait_for_event", lambda self, event: Call("cuStreamWaitEvent", self, event))
    record(cuda.Event, "record", lambda self, stream=None: Call("cuEventRecord", stream, self))
    record(cuda.Event, "synchronize", lambda self: Call("cuEventSynchronize", event=self))
    record(cuda.Event, "query", lambda self: Call("cuEventQuery", event=self))
    record(cuda.Linker, "link_module", partial(_plain, "cuModuleLoadData"))
    wait = _recorded(recorder, cuda.Context.synchronize, partial(_plain, "cuCtxSynchronize"))
    cuda.Context.synchronize = staticmethod(wait)
    for kind, method, name in _FREES:
        record(getattr(cuda, kind), method, partial(_plain, name))
        _record_destructor(recorder, getattr(cuda, kind), method, name)
    for kind, allocate, free in _POOLS:
        _record_pool(recorder, getattr(cuda, kind), allocate, free)
    _name_kernels(cuda.Module)
    _precede(cuda.Context, "detach", lambda self: recorder.forget_context(self.handle))
    _precede(cuda, "start_profiler", lambda: recorder.window.profiler_started())
    _precede(cuda, "stop_profiler", lambda: recorder.window.profiler_stopped())
    if "NVTX_INJECTION64_PATH" in os.environ:  # another profiler, such as nsys, is listening
        with suppress(ImportError, AttributeError):
            recorder.labels = __import__("nvtx.nvtx").nvtx.get_domain("overlapcheck")


def _recorded(recorder: Recorder, function: Callable[..., Any], describe: Describe) -> Callable[..., Any]:
    @wraps(function)
    def recorded(*args: Any, **kwargs: Any) -> Any:
        if recorder.window.is_open():
            return recorder.perform(function, describe, args, kwargs)
        if recorder.window.counts_boundaries:
            recorder.skip(describe, args, kwargs)
        return function(*args, **kwargs)

    return recorded


def _precede(owner: Any, attribute: str, first: Callable[..., object]) -> None:
    function = getattr(owner, attribute, None)
    if function is None:
        return

    @wraps(function)
    def preceded(*args: Any, **kwargs: Any) -> Any:
        with suppress(Exception):  # bad arguments raise PyCUDA's own error below
            first(*args, **kwargs)
        return function(*args, **kwargs)

    setattr(owner, attribute, preceded)


def _plain(name: str, /, *args: Any, **kwargs: Any) -> Call:
    return Call(name)


def _name_kernels(module_class: Any) -> None:
    get_function = module_class.get_function

    @wraps(get_function)
    def get_named_function(self: Any, name: str) -> Any:
        function = get_function(self, name)
        vars(function)[_NAME] = name if isinstance(name, str) else None
        return function

    module_class.get_function = get_named_function


def _launch(function: Any, grid: Any, block: Any, arguments: Any, shared_bytes: int, stream: Any) -> Call:
    known = vars(function)
    if _RESOURCES not in known:
        known[_RESOURCES] = function.num_regs, function.shared_size_bytes
    registers, static_bytes = known[_RESOURCES]
    shape = int(math.prod(grid)), int(math.prod(block)), registers, static_bytes + int(shared_bytes)
    return Call("cuLaunchKernel", stream, None, Work("kernel", known.get(_NAME), None, None, None, None, *shape))


def _host_buffer(buffer: Any) -> tuple[int, int]:
    """Address and size."""
    if not hasattr(buffer, "__array_interface__") or not hasattr(buffer, "flags") or buffer.ndim == 0:
        buffer = sys.modules["numpy"].frombuffer(buffer, "u1")
    return buffer.__array_interface__["data"][0], buffer.nbytes


def _copies() -> Iterator[tuple[str, Describe]]:
    def upload(name: str, dest: Any, src: Any, stream: Any = None) -> Call:
        address, size = _host_buffer(src)
        return Call(name, stream, None, Work("h2d", None, size, None, address, _address(dest)), address)

    def download(name: str, dest: Any, src: Any, stream: Any = None) -> Call:
        address, size = _host_buffer(dest)
        return Call(name, stream, None, Work("d2h", None, size, None, _address(src), address), address)

    def on_device(name: str, dest: Any, src: Any, size: int, stream: Any = None) -> Call:
        return Call(name, stream, None, Work("d2d", None, int(size), None, _address(src), _address(dest)))

    def peer(
        name: str, dest: Any, src: Any, size: int, dest_context: Any = None, src_context: Any = None, stream: Any = None
    ) -> Call:
        return Call(name, stream, None, Work("p2p", None, int(size), None, _address(src), _address(dest)))

    directions: tuple[tuple[str, Describe], ...] = (
        ("HtoD", upload),
        ("DtoH", download),
        ("DtoD", on_device),
        ("Peer", peer),
    )
    for direction, describe in directions:
        yield f"memcpy_{direction.lower()}", partial(describe, f"cuMemcpy{direction}")
        yield f"memcpy_{direction.lower()}_async", partial(describe, f"cuMemcpy{direction}Async")
    yield "py_memcpy_htoa", lambda ary, index, src: upload("cuMemcpyHtoA", None, src)
    yield "py_memcpy_atoh", lambda dest, ary, index: download("cuMemcpyAtoH", dest, None)
    yield "memcpy_dtoa", lambda ary, index, src, len: on_device("cuMemcpyDtoA", None, src, len)
    yield "memcpy_atod", lambda dest, ary, index, len: on_device("cuMemcpyAtoD", dest, None, len)
    yield "memcpy_atoa", lambda dest, dest_index, src, src_index, len: on_device("cuMemcpyAtoA", None, None, len)


def _address(pointer: Any) -> int | None:
    """A CUDA array, given as None, has no address."""
    return None if pointer is None else int(pointer)


def _memsets() -> Iterator[tuple[str, Describe]]:
    def flat(name: str, bits: int, dest: Any, data: int, size: int, stream: Any = None) -> Call:
        return Call(name, stream, None, Work("memset", None, int(size) * bits // 8, destination=int(dest)))

    def pitched(
        name: str, bits: int, dest: Any, pitch: int, data: int, width: int, height: int, stream: Any = None
    ) -> Call:
        return flat(name, bits, dest, data, width * height, stream)

    for bits in (8, 16, 32):
        for suffix, mode in (("", ""), ("_async", "Async")):
            yield f"memset_d{bits}{suffix}", partial(flat, f"cuMemsetD{bits}{mode}", bits)
            yield f"memset_d2d{bits}{suffix}", partial(pitched, f"cuMemsetD2D{bits}{mode}", bits)


def _remember_sides(copy_class: Any) -> None:
    """A pitched copy's host pointers cannot be read back, so they are kept as they are set."""

    def remember(side: str, place: str, copy: Any, buffer: Any) -> None:
        on_host = place in ("host", "unified")
        address = _host_buffer(buffer)[0] if on_host else int(buffer) if place == "device" else None
        vars(copy)[_SIDE + side] = on_host, address

    for side in ("src", "dst"):
        for place in ("host", "unified", "device", "array"):
            _precede(copy_class, f"set_{side}_{place}", partial(remember, side, place))


def _pitched_copy(name: str, copy: Any, stream: Any = None, aligned: bool = False) -> Call:
    (from_host, source), (to_host, destination) = _corner(copy, "src"), _corner(copy, "dst")
    kind = "p2p" if name.endswith("Peer") and not from_host and not to_host else f"{'dh'[from_host]}2{'dh'[to_host]}"
    host = source if from_host else destination if to_host else None
    size = copy.width_in_bytes * copy.height * getattr(copy, "depth", 1)
    work = Work(kind, None, size, None, source, destination)
    if hasattr(stream, "handle"):
        return Call(name + "Async", stream, None, work, host)
    unaligned = name == "cuMemcpy2D" and not (aligned or stream)  # its one argument is a stream or `aligned`
    return Call(name + "Unaligned" * unaligned, None, None, work, host)


def _corner(copy: Any, side: str) -> tuple[bool, int | None]:
    """Whether one side of a pitched copy is on the host, and the address of its first byte."""
    on_host, address = vars(copy).get(_SIDE + side, (False, getattr(copy, f"{side}_device")))
    if address is None:
        return on_host, None
    row = getattr(copy, f"{side}_y") + getattr(copy, f"{side}_z", 0) * getattr(copy, f"{side}_height", 0)
    return on_host, address + row * getattr(copy, f"{side}_pitch") + getattr(copy, f"{side}_x_in_bytes")


class _FreeInProgress:
    """Times a C++ destructor and leaves it in place: `__del__` runs before it, and attributes die after it."""

    def __init__(self, recorder: Recorder, name: str) -> None:
        self._recorder, self._name, self._start_ns = recorder, name, clock_ns()

    def __del__(self) -> None:
        self._recorder.note(self._name, self._start_ns)


def _record_destructor(recorder: Recorder, memory_class: Any, method: str, name: str) -> None:
    def begin_free(self: Any) -> None:
        if _FREE not in self.__dict__ and recorder.window.is_open():
            self.__dict__[_FREE] = _FreeInProgress(recorder, name)

    _precede(memory_class, method, lambda self: self.__dict__.setdefault(_FREE))  # already freed when it dies
    memory_class.__del__ = begin_free


def _record_pool(recorder: Recorder, pool_class: Any, allocate: str, free: str) -> None:
    """A pool calls the driver only when the number of its blocks changes."""

    def watch(method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def watched(pool: Any, *args: Any, **kwargs: Any) -> Any:
            start_ns, before = clock_ns(), pool.held_blocks + pool.active_blocks
            value = method(pool, *args, **kwargs)
            change = pool.held_blocks + pool.active_blocks - before
            if change and recorder.window.is_open():
                recorder.note(allocate if change > 0 else free, start_ns)
            return value

        return watched

    for attribute in ("allocate", "free_held", "stop_holding"):
        setattr(pool_class, attribute, watch(getattr(pool_class, attribute)))
