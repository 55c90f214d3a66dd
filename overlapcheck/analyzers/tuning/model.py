"""Thresholds for reading causes out of a recording's timing."""

# Which calls held the host

CLOCK_SKEW_NS = 25_000.0
"""How far GPU timestamps may disagree with the host's. Within it, either of two events may have come first."""
STAGING_BUFFER_BYTES = 1 << 20
"""The driver takes a pageable upload of this size without waiting for its stream."""
SLOW_STAGING_NS = 200_000.0
"""A smaller upload did wait if its call took this much longer than copying its bytes on the host at 1 GB/s."""
LONGEST_TYPICAL_CALL_NS = 20_000.0
"""A submission costs a few microseconds. Where the median is above this, most of them were being held."""
DEFAULT_CALL_NS = 5_000.0
"""What a submission costs the host, for a trace in which every one was held and so none can be measured."""
STALLED_CALL_NS = 30_000.0
"""A submission that takes this long has stalled, and is not merely one with many arguments."""
STALLED_CALL_RATIO = 4.0
"""It must also be this many times the typical one, since a profiler can make every call slow."""
DEEP_QUEUE_OPS = 200
"""The driver's queue takes about a thousand commands, and an operation can need several."""
BLOCKING_LONG_KERNELS = 3
"""This many kernels that are long beside the clock skew show whether launches wait for their kernels."""
BLOCKING_LONG_KERNEL_SHARE = 0.95
"""Launches block if they outlast this share of those kernels. A slow host alone outlasts only some."""
BLOCKING_SHORT_KERNELS = 50
"""A short kernel can end inside its launch by chance, so it takes many more of those."""
BLOCKING_SHORT_KERNEL_SHARE = 0.995
"""And next to none of them may end after its launch has returned."""

# Why operations started when they did

DEFAULT_LAUNCH_LAG_NS = 4_000.0
"""From a submission to its start on an idle H100, for a trace in which no operation found the GPU idle."""
DEFAULT_CHAIN_LAG_NS = 2_000.0
"""From one operation's end to the next one's start on its stream, for a trace in which none was queued."""
LONGEST_LAG_NS = 300_000.0
"""The driver's own lags stay below this. Of a longer one with no cause, the replay keeps only this much."""
PROMPT_START_NS = 15_000.0
"""An operation that starts within this time of being ready waited for nothing."""
PROMPT_START_RATIO = 4.0
"""So did one that starts within this many typical lags, on a machine or under a profiler with long lags."""
TIMESTAMP_JITTER_NS = 2_000.0
"""Consecutive operations can seem to overlap by this much, as their timestamps come from different engines."""
LAST_WAVE_SHARE = 0.03
"""A kernel starts while the last wave of the one before it drains. An overlap this short is still taking turns."""
UNUSED_WAIT_SHARE = 0.03
"""If its engine stood idle for more than this share of an operation's wait, the engine was not what it waited for."""

# What the host waited for

SLOW_RETURN_NS = 100_000.0
"""A thread wakes from a wait in tens of microseconds. One that returns later waited for more than the trace names."""
SLOWEST_RETURN_NS = 1_000_000.0
"""A wait that outlasts all work by more has waited for something unseen. The replay leaves that out, and misses."""
WAKE_UP_NS = 200_000.0
"""How long the operating system may take to run a thread that another has woken."""
LOCKED_OUT_SHARE = 0.3
"""Another thread's call must span this share of a pause to be its cause, and not just end at the same moment."""

# Which waits the program needs

SCALAR_BYTES = 256
"""A download this small is a loss, a residual or a count, not a chunk of data."""
PARAMETER_BYTES = 1024
"""Uploads this small after a scalar's download are coefficients computed from it, not the next batch."""
SAME_STATEMENT_NS = 30_000.0
"""A wait that follows a copy this soon comes from the same library call, as in `.item()`."""
CHUNK_SIZE_SHARE = 0.25
"""A copy below this share of the step's largest is a chunk's labels or loss, not a chunk of its own."""
SUMMARY_SIZE_SHARE = 0.1
"""A download below this share of the step's uploads sums up the batch, as its predictions do."""

# Engines and links

SATURATING_WARPS = 16
"""Warps that keep an SM busy: four schedulers, each with four warps to hide the latency of dependent instructions."""
COPY_LATENCY_NS = 1_500.0
"""What a pinned copy of a few bytes takes on an H100."""
LINK_SAMPLE_BYTES = 1 << 19
"""Smaller copies measure latency, not the link."""
DUPLEX_FIT_COPIES = 4
"""Two rates are fitted, so fewer copies than this would fit any noise."""
DUPLEX_FIT_SPREAD_SHARE = 0.4
"""The copies must differ this much in how much of their time the other direction ran, or the two rates blur."""
DUPLEX_FIT_OVERLAP_SHARE = 0.1
"""And the other direction must have run for this share of their time, or one copy would decide."""
SLOWEST_DUPLEX_SHARE = 0.45
"""No host measured lost more than half its rate to the other direction. A lower fit has another cause."""
DUPLEX_TRAFFIC_BYTES = 1 << 20
"""Less than this in one direction cannot slow the other for long enough to matter."""
DUPLEX_TRAFFIC_SHARE = 0.01
"""Nor can less than this share of the other direction's bytes."""

# How far above and below its estimate a link's rate may lie. These set the range of a predicted time.

OWN_RATE_DOUBT_SHARE = (0.02, 0.03)
"""The trace's own pinned copies give the rate, so only their scatter is left."""
CALIBRATED_RATE_DOUBT_SHARE = (0.03, 0.08)
"""A calibration copies large buffers on a quiet machine, so a program is more likely to fall short of it."""
REVERSE_RATE_DOUBT_SHARE = (0.08, 0.12)
"""The other direction shares the link, but reads of host memory and writes to it are not equally fast."""
USUAL_RATE_DOUBT_SHARE = (0.06, 0.25)
"""The GPU's model bounds the rate from above. A switch or a distant CPU socket can take much of it."""
FITTED_DUPLEX_DOUBT_SHARE = (0.04, 0.06)
"""The fit sees the recorded mix of the two directions, which a fix changes."""
CALIBRATED_DUPLEX_DOUBT_SHARE = (0.05, 0.1)
"""A calibration sees both directions at once, but not the program's own use of host memory."""

# Steps, and operations that slow each other

BACKLOG_NS = 1_000_000
"""An idle GPU starts work within microseconds. A trace's first operation that waits this long is behind older work."""
OVERLAP_SHARE = 0.001
"""Streams that overlap for less than this share of the window only touch at their ends."""
DEFAULT_CALL_OVERHEAD_NS = 4_000
"""What nsys adds to a submission, for a trace that does not say what its profiler added."""
NEGLIGIBLE_CALL_NS = 5_000
"""A call that orders nothing and is shorter than this counts as host time. Most calls of a trace are such."""
SLOWED_RATIO = 1.2
"""Identical operations differ by a tenth from run to run. One that takes this many times as long was slowed."""
SHORTEST_COMPARED_NS = 10_000
"""The time of a shorter operation is mostly its start-up, which says nothing of sharing."""
ALONE_SHARE = 0.1
"""An operation ran alone if others ran for less than this share of its time."""
BESIDE_OTHERS_SHARE = 0.5
"""It ran beside others if they ran for more than this share. Those in between are compared with neither."""
FENCE_SLOWED_RATIO = 2.0
"""Losing SMs to a communication kernel can add a wave of blocks, which at worst doubles a kernel's time."""
FULL_GPU_SHARE = 0.9
"""Beside a kernel that takes this share of the GPU, others are slow for want of SMs, whatever their sync domain."""
HOST_FUNCTION_HANDOVER_NS = 100_000.0
"""A host function that starts this soon after another stream's has ended was waiting for the driver's one thread."""
