"""Thresholds at which the rules fire, and what they assume of their fixes."""

import math

# uncoalesced-access

PROFILED_KERNELS = 5
"""Nsight Compute replays each kernel that it is given several times, so only the few longest are chosen."""

PROFILED_KERNEL_SHARE = 0.03
"""Of all kernel time. The accesses of a shorter kernel would not be reported, so it is not profiled."""

UNCOALESCED_RATIO = 1.75
"""Times the ideal sectors. A misaligned but contiguous request costs one sector more, and a stride of two double."""

EXCESS_SECTORS = 2.0
"""A request must also waste this many sectors, because misalignment alone doubles a request that needs only one."""

WASTED_SECTORS_SHARE = 0.25
"""Of all the kernel's sectors. A rare strided access among many good ones does not slow the kernel."""

UNCOALESCED_KERNEL_SHARE = 0.03
"""Of the window. Even a perfect fix to a shorter kernel would win less than a warning needs."""

# contention and sync-domain

CONTENTION_SHARE = 0.05
"""Of the window, lost to sharing. There is usually no fix, so a smaller loss is not worth reading about."""

FENCE_DELAY_SHARE = 0.01
"""Of the window, lost at fences. It is lower than contention's, since one attribute is the whole fix."""

# copy-engine-order

LARGER_COPY_RATIO = 20.0
"""A copy is held up unfairly only behind one this many times its size. Copies of like size must take turns anyway."""

# early-sync and blocking-copy

SMALL_COPY_BYTES = 64 << 10
"""A copy this small needs the link for about as long as its call takes. If it is slow, it is waiting for kernels."""

HOST_USE_NS = 200_000.0
"""More host time than this after a download is work on the result. Less is the way to the next call."""

ACROSS_STEPS_SHARE = 0.1
"""Of a step. Its closing wait is deliberate, so both it and the host work after it must be this long to count."""

SINGLE_USE_STEPS = 8
"""Buffers count as copied only once if none comes round in this many steps. In fewer, a ring may not have closed."""

HALO_TIME_RATIO = 0.1
"""A copy's time against that of the kernels before it. A halo is a sliver of their data, and a chunk all of it."""

SOLVER_KERNELS = 3
"""A solver runs several kernels between two exchanges. With fewer, a download and an upload are two chunks."""

# host-callback and stream-priority

LONGER_KERNEL_RATIO = 10.0
"""A stream's kernels are urgent only beside one this many times as long as each. Kernels of like length take turns."""

# host-gap

HOST_GAPS_SHARE = 0.03
"""Of the window. Shorter gaps could not save enough to be reported, so they are not replayed."""

OWN_FINDING_GAP_SHARE = 0.2
"""Of all gap time. A place with less counts with the largest, where it would be one finding too many."""

FURTHER_GAP_PLACES = 2
"""Places that get a finding besides the largest. Gaps spread over more have no one line to blame."""

OTHER_GAPS_RATIO = 0.1
"""Gaps elsewhere that are priced with a place are mentioned once they add this much to it, lest the sums differ."""

MODULE_LOAD_CALLS = 4
"""A library makes a few calls between compiling and loading. A load further on did not cause the gap."""

REPEATED_COMPILATIONS = 3
"""Fewer gaps before a module load are first uses of a kernel, not a shape that keeps changing."""

# implicit-sync

REPEATED_MEMORY_CALLS = 3
"""Allocations or loads that wait for nothing are set-up, unless a line makes at least this many."""

# l2-policy

ABOVE_SET_ASIDE_RATIO = 1.01
"""Hit ratios are written with few digits, so a window may exceed the set-aside by this much and still mean to fit."""

UNRELATED_KERNELS_SHARE = 0.1
"""Of the window's kernel time. Lines that persist through less unrelated work than this do little harm."""

SURELY_FITS_L2_SHARE = 0.5
"""Of L2. On large GPUs it has two partitions, and each may hold a copy of a line."""

ADVISED_SET_ASIDE_SHARE = 0.5
"""Of the largest set-aside. With all of it, a kernel on an H100 that also streams data was slower than with none."""

# launch-bound and tiny-chunks

SHORT_OP_NS = 50_000.0
"""An operation this brief does not break a run of calls: the queue that it builds drains within a few launches."""

SHORT_OP_RATIO = 4.0
"""Nor does one that lasts up to this many times the cost of a call, which matters where calls are dear."""

GRAPH_LAUNCHES = 8
"""A shorter run does not repay a graph's own launch and the work of capture, unless such runs fill the window."""

COMPILED_CALL_NS = (100_000.0, 300_000.0, 800_000.0)
"""By outlook: what `torch.compile` adds to a pass with its guards, its wrappers and copies of the graph's inputs."""
REPLAY_CALL_NS = (25_000.0, 50_000.0, 130_000.0)
"""By outlook: copying a graph's input, replaying it and cloning its result from PyTorch. On an H100's host that took
24 to 67 µs, and up to 133 beside a loader's pinning thread."""
GRAPH_LAG_NS = (0.0, 200.0, 1_500.0)
"""From one node of a graph ending to the next starting: best, expected and worst. On an H100 it is 0.1 to 0.3 µs."""

ADVISED_CHUNKS = 8
"""With this many chunks only an eighth of each shorter stage stays exposed, and more would mostly add calls."""

TINY_COPIES = 24
"""A run needs this many tiny copies for merging them into the advised chunks to remove most of the calls."""

BETWEEN_TINY_COPIES_OPS = 8
"""With more operations between two tiny copies, the launches are the cost and the copies are incidental."""

KERNEL_START_UP_NS = 1_500.0
"""The part of a tiny kernel's time that a merged kernel pays only once. Even an empty kernel takes about this long."""

KERNEL_WORK_SHARE = 0.2
"""At least this much of a tiny kernel is taken to be work, so that merging never makes the work vanish."""

# page-faults

STALLED_SHARE = (1.0, 0.9, 0.4)
"""Of the stretch in which a kernel's pages arrive: best, expected, worst. A trace cannot show what it did meanwhile."""

# pageable-copy

UNMAPPING_GB_S = (4.0, 7.0, math.inf)
"""By outlook: dropping a worker's batch frees its shared memory, 16 MiB in 2 to 3 ms. A pinning thread takes it on."""

CORE_CACHE_BYTES = 2 << 20
"""A server core's own cache. The driver stages a pageable copy on the calling thread, so a larger one empties it."""
SLOWEST_MEMORY_GB_S = 3.0
"""What staging reached on a host whose memory other tenants kept busy. A slower copy waited for something else."""
REFILLED_CACHE_SHARE = (1.0, 0.4, 0.0)
"""By outlook: how much of it the host's next work fetches again. Hashing 0.5 to 3 MB took 0.2 to 1 on four machines."""
COOLED_BUFFER_GB_S = (math.inf, 40.0, 15.0)
"""By outlook: a buffer that is refilled stays in the processor's cache, and two that the GPU reads in turn do not.
Filling 16 MiB then took 0.3 to 1.0 ms longer."""

HOST_COPY_GB_S = (2.5, 4.5, 15.0)
"""One core copying between host buffers: best, expected and worst. The slower that was, the more pinning wins."""

CUPY_STAGED_BYTES = 1 << 20
"""CuPy's staging of a smaller array is too brief to be told from the host's other time between calls."""

CUPY_POOL_CALLS = 3
"""The pools' own calls can stand between CuPy's staging copy and its upload. An earlier gap is something else."""

CUPY_STAGED_SHARE = 0.9
"""Of the uploads. Staging comes before every one, so if more of them lack the gap, the arrays are pinned already."""

CUPY_DISPATCH_NS = 20_000.0
"""What is assumed to remain of the gap before an upload once nothing is staged: CuPy's own Python code."""

ASYNC_RETURN_NS = 2_000.0
"""What is assumed to remain of a copy call's time after its data has moved, once the call no longer stages."""

TELLING_RATE_BYTES = 1 << 18
"""A smaller copy's time is mostly latency, so its rate says nothing about the memory and is not quoted."""

# single-stream and unchunked

MAIN_STREAM_SHARE = 0.8
"""Of the work of like streams in a step. A stream with this much is in effect the only one."""

BLAMED_UPLOADS_SHARE = 0.25
"""Of the bytes. Uploads are the easier copies to move, so the finding points at them unless they are a small part."""

BLAMED_COPY_RATIO = 0.5
"""Times the mean size. Smaller copies, such as labels beside a batch, are not the line to point at."""

SPLITTABLE_BYTES = 4 << 20
"""The pieces of a smaller copy would be so small that their calls cost about as much as their transfers."""

SLOW_STEP_EXCESS_NS = 2_000_000
"""The scheduler can take a core for about a millisecond, which doubles a short step through no fault of its own."""

LONE_SLOW_STEP_SHARE = 0.25
"""Of the window. One slow step may be the machine's doing, so it takes this much to warn of it."""
