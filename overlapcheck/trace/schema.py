"""The columns of each table in a trace. Times are integer nanoseconds on one clock; null means unknown.

Stream, event, context and correlation ids are unique within a process only.
"""

import polars as pl

from overlapcheck.trace.kinds import (
    AccessMode,
    CallKind,
    Collective,
    HostMemory,
    OpKind,
    ProcessRole,
    StreamKind,
    ThreadState,
    UploadSource,
)

Columns = dict[str, pl.DataType]

_INT, _LONG, _ADDRESS = pl.Int32(), pl.Int64(), pl.UInt64()
_NAME, _TEXT = pl.Categorical(), pl.String()

CALLS: Columns = {  # sorted by start; calls on one thread do not nest
    "pid": _INT,
    "tid": _LONG,
    "start_ns": _LONG,
    "end_ns": _LONG,
    "name": _NAME,  # without version and per-thread suffixes
    "kind": pl.Enum(CallKind),
    "correlation": _LONG,
    "result": _INT,  # 0 is success
    "context": _INT,
    "stream": _LONG,  # needed on records, waits, stream syncs and queries, host functions, stream-ordered memory
    "event": _LONG,  # a wait binds to the latest earlier record of this id; null on a wait is an unknown edge
    "site": _INT,  # row in sites
}

OPS: Columns = {  # sorted by start
    "pid": _INT,
    "device": _INT,  # one number per physical GPU across processes: a key of devices
    "context": _INT,
    "stream": _LONG,
    "start_ns": _LONG,
    "end_ns": _LONG,
    "kind": pl.Enum(OpKind),
    "name": _NAME,
    "correlation": _LONG,
    "call": _INT,  # row in calls, filled in from the correlation id; the nodes of a graph launch share one
    "bytes": _LONG,
    "host_memory": pl.Enum(HostMemory),
    "source": _ADDRESS,
    "destination": _ADDRESS,
    "blocks": _LONG,
    "block_threads": _INT,
    "registers": _INT,  # per thread
    "shared_bytes": _INT,  # per block, static and dynamic
    "queue": _INT,  # hardware channel; an id is unique within a context whatever the channel's type
    "capture_site": _INT,  # for a graph's node, where it was captured or added: a row in sites
    "placed": pl.Boolean(),  # true for a node whose times are its usual share of a launch that was timed whole
}

RANGES: Columns = {  # NVTX ranges and PyTorch annotations, sorted by start
    "pid": _INT,
    "tid": _LONG,
    "start_ns": _LONG,
    "end_ns": _LONG,
    "name": _NAME,
    "domain": _NAME,
    "closed": pl.Boolean(),  # false where the trace ended first; the end is then the trace's
}

STREAMS: Columns = {
    "pid": _INT,
    "context": _INT,
    "stream": _LONG,
    "kind": pl.Enum(StreamKind),
    "priority": _INT,  # lower runs first
}

DEVICES: Columns = {
    "device": _INT,
    "name": _TEXT,
    "sm_count": _INT,
    "copy_engines": _INT,
    "compute_major": _INT,
    "compute_minor": _INT,
    "threads_per_sm": _INT,
    "blocks_per_sm": _INT,
    "registers_per_sm": _INT,
    "shared_bytes_per_sm": _INT,
    "l2_bytes": _LONG,
    "max_set_aside_bytes": _LONG,
    "max_window_bytes": _LONG,
    "uuid": pl.UInt64(),  # a hash, which tells whether the traces of several ranks share the GPU
    "sharing": _TEXT,  # "mig" or "mps"
    "upload_gb_s": pl.Float64(),  # pinned rates, measured beside the recording
    "download_gb_s": pl.Float64(),
    "duplex_upload_gb_s": pl.Float64(),
    "duplex_download_gb_s": pl.Float64(),
}

SITES: Columns = {  # where calls were made
    "file": _TEXT,  # the innermost frame of the user's own code
    "line": _INT,
    "function": _TEXT,
    "code": _TEXT,  # that line's text, captured at record time; never read from disk later
    "excerpt": _TEXT,  # the lines around it, likewise
    "excerpt_line": _INT,  # number of the excerpt's first line
    "library_frame": _TEXT,  # the library function that made the call for the user's line
    "operator": _TEXT,  # a PyTorch operator's name
    "upload_source": pl.Enum(UploadSource),
    "in_model": pl.Boolean(),  # inside a PyTorch module's forward pass, or a backward pass; null without Python stacks
}

THREADS: Columns = {"pid": _INT, "tid": _LONG, "name": _TEXT}

OVERHEADS: Columns = {  # the profiler's own work
    "pid": _INT,
    "tid": _LONG,
    "start_ns": _LONG,
    "end_ns": _LONG,
    "name": _NAME,
}

ALLOCATIONS: Columns = {  # race pass only: one row for each life of a block of memory
    "pid": _INT,
    "address": _ADDRESS,
    "bytes": _LONG,
    "memory": _NAME,  # "device", "pinned" or "managed"
    "allocator": _NAME,  # "cuda", "stream_ordered", or a library whose pool handed out the block
    "start_ns": _LONG,
    "tid": _LONG,
    "stream": _LONG,  # where a pool or stream-ordered block was allocated
    "site": _INT,
    "end_ns": _LONG,  # null if never freed
    "free_tid": _LONG,
    "free_stream": _LONG,
    "free_site": _INT,
}

ACCESSES: Columns = {  # race pass only
    "pid": _INT,
    "tid": _LONG,
    "time_ns": _LONG,  # within the submitting call, or when the host touched the memory
    "correlation": _LONG,  # null for an access by the host
    "call": _INT,  # row in calls, filled in from the correlation id
    "site": _INT,  # of a host access, or of the call that was captured into a graph's node
    "mode": pl.Enum(AccessMode),
    "address": _ADDRESS,
    "bytes": _LONG,  # of one row
    "rows": _LONG,  # null for a contiguous range
    "pitch": _LONG,
    "exact": pl.Boolean(),  # false where the range is only an upper bound, such as a pointer to its block's end
    "pointer": _ADDRESS,  # the kernel argument through which the range was reached
    "watched": pl.Boolean(),  # on the host side of a copy: the host's first touch after its wait would be reported
    "observed": pl.Boolean(),  # a kernel's access that was seen, not guessed. With no address: it touched nothing
    "atomic": pl.Boolean(),
    "graph_node": _INT,  # from 1, in a graph's launch
    "unseen": _NAME,  # an UnseenReason. The row is no access: it says that something about its call was not checked
}

GRAPH_EDGES: Columns = {  # race pass only, for the launches whose branches are compared
    "pid": _INT,
    "correlation": _LONG,
    "call": _INT,
    "source": _INT,  # null in one row for each launch, whose target is the last node
    "target": _INT,
}

# L2 and sync-domain settings, in the order they were made. Where they are recorded, the set-aside always is.
# "remote_memory" marks a launch that was given host or peer memory: the first of its kernel on its stream.
# "allocated" is the device memory that a process with windows has allocated so far, frees apart, up to 512 MiB.
POLICIES: Columns = {
    "pid": _INT,
    "correlation": _LONG,
    "call": _INT,
    "setting": _NAME,  # "window", "set_aside", "reset", "sync_domain", "sync_domain_map", "remote_memory", "allocated"
    "scope": _NAME,  # "context", "stream", "launch" or "graph_node"
    "device": _INT,
    "stream": _LONG,
    "address": _ADDRESS,
    "bytes": _LONG,  # of the window, or the set-aside as read back
    "hit_ratio": pl.Float64(),
    "persisting": pl.Boolean(),
    "domain": _INT,  # logical: 0 default, 1 remote
    "default_domain": _INT,  # the physical domains of a map
    "remote_domain": _INT,
}

COUNTERS: Columns = {  # from Nsight Compute: one row for each kind of global access by a kernel of one launch shape
    "name": _NAME,  # with the next two, as in ops
    "blocks": _LONG,
    "block_threads": _INT,
    "access": _NAME,  # "load" or "store"
    "sectors_per_request": pl.Float64(),
    "bytes_per_sector": pl.Float64(),  # that the threads asked for, of 32
    "sectors": pl.Float64(),  # in one launch
}

# What host threads ran, sorted by start. A thread's rows do not overlap, and time without a row is unknown.
SAMPLES: Columns = {
    "pid": _INT,
    "tid": _LONG,
    "start_ns": _LONG,  # the stretch that one sample, or a run of equal samples, stands for
    "end_ns": _LONG,
    "frame": _INT,  # the innermost: a row in frames
    "state": pl.Enum(ThreadState),
    "holds_gil": pl.Boolean(),
}

FRAMES: Columns = {  # the sampled stacks as a tree
    "parent": _INT,  # the caller's row, always an earlier one; null in an outermost frame
    "file": _TEXT,  # as in sites; null for an operator, or native code without line information
    "line": _INT,  # the line being run; in PyTorch's traces, the function's first
    "function": _TEXT,
    "code": _TEXT,  # that line's text, in the user's frames only
    "library": _TEXT,  # the package or native library; null for the user's own code
}

COLLECTIONS: Columns = {  # Python's garbage collections, sorted by start
    "pid": _INT,
    "tid": _LONG,
    "start_ns": _LONG,
    "end_ns": _LONG,
    "generation": _INT,  # 2 is a full collection
    "frame": _INT,  # where the thread was: a row in frames
}

PROCESSES: Columns = {
    "pid": _INT,
    "parent": _INT,  # the process that calls CUDA and started this one, directly or not; null for such a process
    "role": pl.Enum(ProcessRole),
    "rank": _INT,  # in its distributed job
    "cores": _INT,  # that it may use, by its affinity and its control group's quota
}

LAPS: Columns = {  # the host's pace, from each step's start to the next: in the capture, and after CUPTI had left
    "pid": _INT,
    "start_ns": _LONG,
    "end_ns": _LONG,
    "traced": pl.Boolean(),
}

COLLECTIVES: Columns = {  # what the communication kernels did. A group of calls has several rows for one kernel
    "pid": _INT,
    "correlation": _LONG,  # of the kernel's launch
    "call": _INT,
    "kind": pl.Enum(Collective),
    "bytes": _LONG,  # of the whole message: an all-gather's output, a reduce-scatter's input
    "communicator": _NAME,  # equal on all its ranks
    "sequence": _LONG,  # calls on the communicator since the process began; sends and receives count for each peer
    "group_size": _INT,
    "group_rank": _INT,  # this process's place in the communicator
    "peer": _INT,  # the other side's, for a send or a receive
}

TABLES: dict[str, Columns] = {
    "calls": CALLS,
    "ops": OPS,
    "ranges": RANGES,
    "streams": STREAMS,
    "devices": DEVICES,
    "sites": SITES,
    "threads": THREADS,
    "overheads": OVERHEADS,
    "allocations": ALLOCATIONS,
    "accesses": ACCESSES,
    "graph_edges": GRAPH_EDGES,
    "policies": POLICIES,
    "counters": COUNTERS,
    "samples": SAMPLES,
    "frames": FRAMES,
    "collections": COLLECTIONS,
    "processes": PROCESSES,
    "collectives": COLLECTIVES,
    "laps": LAPS,
}
