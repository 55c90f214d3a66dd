"""Thresholds for saying where the GPU's time goes."""

SHORT_KERNEL_NS = 200_000
"""An elementwise kernel this short moves under a gigabyte: a step of a formula, not a pass over the whole model."""

CHAIN_SHARE = 0.15
"""Fusing a chain wins about half of its time, so below this share of GPU time it is not the next thing to do."""
