"""Thresholds for telling what the host did between its calls, and for pricing a change to it."""

SAMPLE_PERIOD_NS = 1_000_000
"""The recorder's, on average. A sampled stretch begins and ends up to this far from where it really did."""

TORN_HOLE_NS = 3_000_000
"""A thread is sampled every millisecond, and one sample in 25 is torn. A longer hole than this is time left out."""

NAMED_LINE_SHARE = 0.05
"""Of a finding's host time. A line with less may be one stray sample, and is not worth the reader's attention."""

LOOP_STEPS = 3
"""A line that the thread never leaves over this many steps runs the loop. Over fewer it may just be the slow one."""

SLIVER_RATIO = 10.0
"""A stretch this many times shorter than the typical one is the edge of a sample, and no occurrence of its own."""

LONG_COLLECTION_NS = 2_000_000
"""A collection of young objects takes well under this, and no fix removes it. A longer one visits old objects,
whatever its generation: an incremental collector has no full collections, and PyTorch's traces name no generation."""

BUSY_WORKERS_SHARE = 0.6
"""Workers that limit a loop are busy nearly all the time. With less, the time goes into handing the batch over."""

WORKER_HEADROOM_RATIO = 2.0
"""Workers to advise, over those that would just keep up: batches vary, and workers slow each other."""

ASSUMED_WORKERS = 8
"""The most to advise where the trace does not give the cores. Few GPU machines have fewer for each GPU."""

WORKER_SPEED_RATIO = (1.0, 0.8, 0.55)
"""A worker's speed beside the others, over its speed alone: at best, expected, and where pairs share a core."""

BATCH_RECEIPT_NS = (300_000, 800_000, 1_500_000)
"""What taking a batch from a worker costs the main thread, for its shared memory: at best, expected and at worst.
The pinning thread does most of it, but under the interpreter's lock. Loops that do little else take 0.85 to 1.2 ms,
of which the upload and a graph's replay are 0.25."""

HANDOVER_MESSAGE_NS = (250_000, 350_000, 700_000)
"""By outlook. On an H200's host, receiving small batches of 1, 2 and 4 tensors took 0.6, 1.0 and 1.6 ms each."""

SHARED_MEMORY_GB_S = (4.0, 2.5, 1.2)
"""By outlook: reading a batch out of fresh shared memory, where every page faults. Batches of 3 to 19 MB moved at 2.5
to 3.1, and a host whose memory was busy reached less than half of that."""

LIMITING_HANDOVER_SHARE = 0.75
"""Of the recorded time for a batch. What workers win from here on is less than the doubt about the handover."""

LIKE_GAPS_RATIO = 4.0
"""Between the same two calls, a gap this many times shorter than the typical one holds other code."""

DISPATCHED_LAUNCHES = 20
"""In a step. Only from here on does the typical gap between launches show what the framework takes to dispatch one."""

DISPATCH_SPREAD_RATIO = 8.0
"""Over the typical gap between launches. Entering a layer or an optimizer takes several operators' worth of Python."""

SLOWEST_DISPATCH_NS = 1_000_000
"""No framework takes longer to dispatch one operator, even under a profiler that records its Python calls."""

HEADLINE_CEILING_RATIO = 1.5
"""A ceiling leads the headline from this far above the plan's gain: two thirds of it would then match the plan."""

COOLING_PAUSE_NS = 2_000_000
"""Other work for longer than this drives a framework out of the processor's caches."""

COLD_HOST_NS = (1_000_000, 4_000_000)
"""After such a pause, the framework's dispatch is at its slowest up to the first of these, and warm from the second."""

WARM_HOST_RATIO = ((0.45, 0.55, 1.0), (0.65, 0.9, 1.0))
"""For each of those two stretches, by outlook: dispatch with warm caches, over the same with cold ones. On an H100's
host, 21 launches of a transformer took 0.85 ms after a pause and 0.45 without. Longer steps lost 0.5 to 1 ms."""

WARM_LAUNCH_RATIO = (4.0, 6.5, float("inf"))
"""By outlook: a launch call in a model's step with no pause, over the profiler's cost for a launch in a tight loop.
Both follow the processor's speed. On four machines it was 3.5 to 7.7, and up to 11 after pauses of 15 ms or more."""

COLDEST_HOST_RATIO = 0.3
"""The least that warm dispatch took of cold dispatch. A launch call that is slower still has another cause."""

LONGEST_COLD_NS = 10_000_000
"""Where launch calls show a cold host, it stayed so for all of a `Trainer` step, which is this long."""

GIL_HANDOVER_NS = (1_000_000, 400_000, 0)
"""Of a gap with a wait for the lock, what the samples miss of it: up to one sample, at its two ends together."""

SAMPLED_WAIT_DOUBT_NS = (250_000, 0, -100_000)
"""By outlook: how much longer a wait was than its samples show. They are a millisecond apart, which several average."""
