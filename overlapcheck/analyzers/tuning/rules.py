"""Thresholds at which the rules fire, and what they assume of their fixes."""

# uncoalesced-access

PROFILED_KERNELS = 5
"""Nsight Compute replays each kernel that it is given several times, so only the few longest are chosen."""

PROFILED_KERNEL_SHARE = 0.03
"""Of all kernel time. The accesses of a shorter kernel would not be reported, so it is not profiled."""
