import pycuda


def _nothing(*arguments, **options):
    return None


def _class(name, **members):
    return type(name, (), members)


class Stream:
    synchronize = wait_for_event = _nothing

    def __init__(self, flags=0):
        self.handle, self.flags, self.capturing = len(pycuda.streams) + 1, flags, False
        pycuda.streams[self.handle] = self

    def is_done(self):
        return False


class DeviceMemoryPool:
    held_blocks = active_blocks = 0
    stop_holding = _nothing

    def allocate(self, size):
        self.held_blocks = 1

    def free_held(self):
        self.held_blocks = 0


class HostArray:
    """Enough of a NumPy array for Pythons that have none."""

    flags, ndim = None, 1

    def __init__(self, nbytes):
        self.nbytes = nbytes

    @property
    def __array_interface__(self):
        return {"data": (id(self), False)}


def pagelocked_empty(shape, dtype):
    array = HostArray(shape)
    pycuda.pinned.add(id(array))
    return array


def mem_alloc(size):
    if size > 1 << 40:
        raise MemoryError("cuMemAlloc failed: out of memory")
    return DeviceAllocation()


def memcpy_htod(dest, src):
    src.nbytes  # noqa: B018


memcpy_htod_async = memcpy_dtoh = memcpy_dtoh_async = memset_d32 = start_profiler = stop_profiler = _nothing
PageLockedMemoryPool = _class("PageLockedMemoryPool", allocate=_nothing, free_held=_nothing, stop_holding=_nothing)
Context = _class("Context", handle=1, detach=_nothing, get_current=_nothing, synchronize=staticmethod(_nothing))
Event = _class("Event", record=_nothing, synchronize=_nothing, query=_nothing)
Function = _class("Function", _launch_kernel=_nothing, num_regs=16, shared_size_bytes=128)
Module = _class("Module", get_function=lambda self, name: Function())
DeviceAllocation = _class("DeviceAllocation", free=_nothing, __int__=lambda self: 0x7000)
Memcpy2D = _class(
    "Memcpy2D",
    **dict.fromkeys(["__call__", "set_src_device", "set_dst_host"], _nothing),
    **{f"{side}_{field}": 0 for side in ("src", "dst") for field in ("device", "x_in_bytes", "y", "pitch")},
)
Memcpy3D, Memcpy3DPeer = _class("Memcpy3D", __call__=_nothing), _class("Memcpy3DPeer", __call__=_nothing)
Linker = _class("Linker")
PagelockedHostAllocation, RegisteredHostMemory, Array = (_class(name) for name in ("Pagelocked", "Registered", "Array"))
