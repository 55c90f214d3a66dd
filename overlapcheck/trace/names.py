"""Reads what CUDA's names mean: the kind of an API call, a kernel's function, and whether it may communicate."""

import re
from functools import cache

from overlapcheck.trace.kinds import CallKind, Collective

_SUFFIXES = re.compile(r"(_v\d+|_ptsz|_ptds|_spt)+$")
_PREFIX = re.compile(r"^(cuda|cu|hip)(?=[A-Z])")
_KINDS = [
    (re.compile(pattern), kind)
    for pattern, kind in [
        (r"LaunchHostFunc|StreamAddCallback", CallKind.HOST_FUNCTION),
        (r"GraphLaunch(WithArguments)?", CallKind.GRAPH_LAUNCH),
        (r"(Ext)?(Module)?Launch(Cooperative)?(Kernel\w*|Grid\w*)?", CallKind.LAUNCH),
        (r"Memcpy\w*Async|MemBatchDecompressAsync", CallKind.COPY_ASYNC),
        (r"Memcpy\w*", CallKind.COPY_SYNC),
        (r"Memset\w*", CallKind.MEMSET),
        (r"MemPrefetch\w*", CallKind.PREFETCH),
        (r"EventRecord\w*", CallKind.EVENT_RECORD),
        (r"StreamWaitEvent", CallKind.STREAM_WAIT),
        (r"StreamWaitValue\d*|StreamBatchMemOp|WaitExternalSemaphoresAsync", CallKind.VALUE_WAIT),
        (r"(Green|Execution)?CtxWaitEvent", CallKind.VALUE_WAIT),
        (r"StreamSynchronize", CallKind.STREAM_SYNC),
        (r"EventSynchronize", CallKind.EVENT_SYNC),
        (r"(Device|Ctx|ExecutionCtx|Thread)Synchronize", CallKind.DEVICE_SYNC),
        (r"StreamQuery", CallKind.STREAM_QUERY),
        (r"EventQuery", CallKind.EVENT_QUERY),
        (r"(Malloc|MemAlloc)(FromPool)?Async", CallKind.ALLOC_ASYNC),
        (r"(Mem)?FreeAsync", CallKind.FREE_ASYNC),
        (r"(Mem)?Host(Alloc|Malloc|Register)|MallocHost|MemAllocHost", CallKind.HOST_ALLOC),
        (r"(Mem)?(FreeHost|HostFree|HostUnregister)", CallKind.HOST_FREE),
        (r"Malloc\w*|MemAlloc\w*|MemCreate|(Mipmapped)?Array(3D)?Create", CallKind.ALLOC),
        (r"Free(Array|MipmappedArray)?|MemFree|MemUnmap|(Mipmapped)?ArrayDestroy", CallKind.FREE),
        (r"(Module|Library)Load\w*", CallKind.MODULE_LOAD),
    ]
]

_WORD_START = r"(^|[^A-Za-z])"
NCCL_KERNEL = _WORD_START + r"nccl([A-Z_:]|$)"
COMMUNICATION_LIBRARY = rf"{NCCL_KERNEL}|{_WORD_START}(rccl[A-Z_:]|nvshmem|mscclpp|deep_ep::|cross_device_reduce)"
"""Kernels that carry the name of a library that does nothing else."""
COLLECTIVES = r"all_?reduce|all_?gather|reduce_?scatter|all_?to_?all"
_COLLECTIVE_WORD = rf"{_WORD_START}(?i:{COLLECTIVES})|[a-z](All_?(?i:reduce|gather|to_?all)|Reduce_?(?i:scatter))"
COMMUNICATION_KERNEL = f"{COMMUNICATION_LIBRARY}|{_COLLECTIVE_WORD}"
"""A regular expression for the functions that may communicate. `small_reduce` holds no `all_reduce`."""
_COLLECTIVE_KINDS = {  # a name that holds another comes first
    "allreduce": Collective.ALL_REDUCE,
    "barrier": Collective.ALL_REDUCE,
    "allgather": Collective.ALL_GATHER,
    "reducescatter": Collective.REDUCE_SCATTER,
    "alltoall": Collective.ALL_TO_ALL,
    "broadcast": Collective.BROADCAST,
    "sendrecv": Collective.SEND_RECV,
    "reduce": Collective.REDUCE,
    "gather": Collective.GATHER,
    "scatter": Collective.SCATTER,
    "send": Collective.SEND,
    "recv": Collective.RECV,
}


def plain_api_name(name: str) -> str:
    """`cudaMemcpyAsync_ptsz_v7000` becomes `cudaMemcpyAsync`."""
    return _SUFFIXES.sub("", name)


@cache
def call_kind(name: str) -> CallKind:
    """Classifies a driver, runtime or HIP function by its name, with or without suffixes."""
    stem = _PREFIX.sub("", plain_api_name(name))
    return next((kind for pattern, kind in _KINDS if pattern.fullmatch(stem)), CallKind.OTHER)


def qualified_name(symbol: str) -> str:
    """`void ns::gather<float, 2>(float const*)` becomes `ns::gather`."""
    plain, count = re.sub(r"(\(anonymous namespace\)|<unnamed>)(::)?|->", "", symbol), 1
    while count:
        plain, count = re.subn(r"<[^<>]*>", "", plain)
    before_arguments = re.split(r"[<(]", plain, maxsplit=1)[0]  # a name that was cut short leaves a bracket open
    words = re.findall(r"[^\s*&]+", before_arguments)
    return words[-1] if words else symbol


def function_name(kernel: str) -> str:
    """`void ns::gather<float, 2>(float const*)` becomes `gather`, which every tool spells alike."""
    return qualified_name(kernel).rpartition(":")[2] or kernel


@cache
def collective_kind(name: str) -> Collective | None:
    """From a communication kernel's function, or from PyTorch's name for its collective."""
    letters = re.sub(r"[^a-z]", "", function_name(name).lower())
    return next((kind for word, kind in _COLLECTIVE_KINDS.items() if word in letters), None)


def may_communicate(kernel: str) -> bool:
    """By the function's own name: template arguments and generated names quote collectives freely."""
    function = qualified_name(kernel)
    return bool(re.search(COMMUNICATION_KERNEL, function)) and not function.startswith("triton_")
