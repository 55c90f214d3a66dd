"""What other profilers add to a tiny PyTorch launch on an H100, as `benchmarks/overhead.py` measures it.

Their traces do not say, and the analyzers need a figure to estimate the step with no profiler.
"""

NSYS_CALL_OVERHEAD_NS = 3_800
PYTORCH_CALL_OVERHEAD_NS = 5_600
