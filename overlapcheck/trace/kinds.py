"""The closed vocabularies of a trace. Each is a Polars Enum in the tables."""

from enum import StrEnum


class OpKind(StrEnum):
    """What a GPU operation is."""

    KERNEL = "kernel"
    COMMUNICATION = "communication"  # a kernel of a collective or point-to-point library
    GRAPH = "graph"  # a whole graph launch whose nodes were not recorded
    UPLOAD = "h2d"
    DOWNLOAD = "d2h"
    DEVICE_COPY = "d2d"
    PEER_COPY = "p2p"
    HOST_COPY = "h2h"
    MEMSET = "memset"
    MIGRATION = "migration"  # managed memory moved by a page fault or a prefetch
    HOST_FUNCTION = "host_function"
    UNKNOWN_COPY = "copy"  # the trace does not give its direction


class CallKind(StrEnum):
    """What an API call means for ordering and blocking."""

    LAUNCH = "launch"
    GRAPH_LAUNCH = "graph_launch"
    COPY_ASYNC = "copy_async"
    COPY_SYNC = "copy_sync"
    MEMSET = "memset"
    PREFETCH = "prefetch"
    HOST_FUNCTION = "host_function"
    EVENT_RECORD = "event_record"
    STREAM_WAIT = "stream_wait"  # a stream waits for an event
    VALUE_WAIT = "value_wait"  # a stream waits on a memory value or an external semaphore: an opaque edge
    STREAM_SYNC = "stream_sync"
    EVENT_SYNC = "event_sync"
    DEVICE_SYNC = "device_sync"
    STREAM_QUERY = "stream_query"
    EVENT_QUERY = "event_query"
    ALLOC = "alloc"
    FREE = "free"
    HOST_ALLOC = "host_alloc"  # registering counts
    HOST_FREE = "host_free"
    ALLOC_ASYNC = "alloc_async"
    FREE_ASYNC = "free_async"
    MODULE_LOAD = "module_load"
    CAPTURED = "captured"  # made on a capturing stream, so it did not execute
    OTHER = "other"


class Collective(StrEnum):
    ALL_REDUCE = "all-reduce"
    ALL_GATHER = "all-gather"
    REDUCE_SCATTER = "reduce-scatter"
    ALL_TO_ALL = "all-to-all"
    BROADCAST = "broadcast"
    REDUCE = "reduce"
    GATHER = "gather"
    SCATTER = "scatter"
    SEND = "send"
    RECV = "receive"
    SEND_RECV = "send and receive"


class HostMemory(StrEnum):
    """The host side of a copy."""

    PAGEABLE = "pageable"
    PINNED = "pinned"
    MANAGED = "managed"


class StreamKind(StrEnum):
    """How a stream relates to the legacy default stream. A per-thread default stream is a blocking one."""

    LEGACY = "legacy"
    BLOCKING = "blocking"
    NON_BLOCKING = "non_blocking"


class AccessMode(StrEnum):
    """What is known of an access to a range of memory."""

    READ = "read"
    WRITE = "write"
    UNKNOWN = "unknown"


class UploadSource(StrEnum):
    """Where the program's text shows an upload's data to come from."""

    DOWNLOAD = "download"  # the host computes it from an earlier download
    REFILL = "refill"  # the host replaces the buffer's content with something else first
    ITEM = "item"  # each pass of the loop takes the next buffer of a collection


class ThreadState(StrEnum):
    """What a host thread was doing when it was sampled."""

    RUNNING = "running"  # or ready to run
    SLEEPING = "sleeping"  # in a sleep, or waiting for a lock, a queue or a child
    IO = "io"  # in a system call on a file, a pipe or a socket, polling included
    GIL_WAIT = "gil_wait"  # waiting for the Python interpreter's lock


class ProcessRole(StrEnum):
    """What a process does for the program."""

    GPU = "gpu"  # it calls CUDA
    LOADER = "loader"  # a worker of a data loader
    CHILD = "child"  # any other descendant of a process that calls CUDA


class Lack(StrEnum):
    """A part that a trace's source did not capture."""

    GPU_ACTIVITY = "gpu_activity"
    API_CALLS = "api_calls"
    ADDRESSES = "addresses"
    EVENT_EDGES = "event_edges"
    SOURCE_LINES = "source_lines"
    STREAM_FLAGS = "stream_flags"
    HARDWARE_QUEUES = "hardware_queues"
    MEMORY_KINDS = "memory_kinds"
    RANGES = "ranges"
    COPY_DIRECTIONS = "copy_directions"


class Library(StrEnum):
    """The library whose terms a fix is worded in."""

    PYCUDA = "pycuda"
    CUPY = "cupy"
    PYTORCH = "pytorch"
    JAX = "jax"
    CUDA = "cuda"


NOT_READY = 600
"""The result of a query on unfinished work, in the driver and the runtime API alike. It is no failure."""

STEP_DOMAIN, ASKED_STEP_DOMAIN = "overlapcheck.step", "overlapcheck.step-at"
"""The domains of the ranges that the recorder makes of the steps that it saw, by itself or at `--step-at`."""
