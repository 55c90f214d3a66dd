"""Thresholds for taking the profiler's own cost out of a trace."""

BARE_LAUNCH_NS = 11_000.0
"""A profiler slows a model's dispatch as much as it slows launches of this length in a tight loop. Its code and data
are cold in a real step, and it cools the program's. Fitted to transformer and ResNet steps under two profilers."""
PYTHON_STACK_RATIO = 2.7
"""To the cost in a tight loop, whose stack is one frame deep. On an H100, 1.3 µs there came to 3.2 to 4.0 µs a launch
in PyCUDA, CuPy and PyTorch programs."""
LAUNCH_CALL_RATIO = 0.65
"""To the recorded length of a launch call from Python. It shows the host's speed during the capture, which the tight
loop may have missed. On five machines, calls of 5.8 to 7.1 µs went with at least 4.2 µs of cost."""
COLDEST_CALL_RATIO = 5.0
"""To the cost in a tight loop. Where calls are further apart than that explains, the rest is the program's own work."""
MOST_DISPATCH_SHARE = 0.5
"""No profiler was measured to more than double the time that the host takes to dispatch work."""
GRAPH_NODE_NS = 800.0
"""What timing a node adds to its graph's launch on an H100: a graph of 81 took 183 µs so, and 104 µs unrecorded."""
WHOLE_GRAPH_NODE_NS = 140.0
"""The same where the launch was timed whole: a graph of 81 took 204 µs so, and 193 µs unrecorded."""
NEGLIGIBLE_STEP_SHARE = 0.002
"""A cost below this stays in, which spares replays. Even after a fivefold gain it is 1% of the step."""

FEWEST_LAPS = 5
"""With fewer steps on either side of the capture's end, their scatter is unknown."""
CONTENDED_SHARE = 0.15
"""Of the window, in waits for the interpreter's lock. From here on even a short capture holds several of them, so their
number is no longer luck."""
CLEAR_DIFFERENCE_ERRORS = 2.5
"""Standard errors by which traced steps must be slower for the difference to count. Long steps bury it in noise."""
DRIFT_SHARE = 0.02
"""The least standard error, as a share of the step. A host's speed drifts by more than steps in a row show."""
LAP_MISMATCH_SHARE = 0.2
"""Of the window's step. The medians of the same steps differ by less, even where the window leaves a few out."""
LEAST_EXPOSED_SHARE = 0.25
"""Of a saving on the host, what reaches the step. With less, the step is too coarse a measure of the host's time."""
MEASURED_OVER_ESTIMATE_RATIO = 1.5
"""The most that is put down to the recorder itself, as far as `ESTIMATE_DOUBT_SHARE` reaches."""
MOST_SLOWER_HOST_SHARE = 0.3
"""Of the host's time. A core whose other hardware thread is busy loses this much; beyond it the program has changed."""

ESTIMATE_DOUBT_SHARE = 0.5
"""Of an estimated cost. nsys added between 23% and 56% to one kind of step."""
MEASUREMENT_DOUBT_SHARE = 0.2
"""Of a cost that was measured on a few dozen steps."""
HOST_VARIATION_SHARE = 0.12
"""Of the host's time on the critical path. Runs of one host-bound program lie within 20 to 25% of each other."""
LINK_VARIATION_SHARE = 0.06
"""Of its uploads and downloads. Two runs of a pipeline that they limit differed by up to 7%."""
GPU_VARIATION_SHARE = 0.03
"""Of the rest of the step. Clocks and the timing of kernels move a GPU-bound step by this much."""
