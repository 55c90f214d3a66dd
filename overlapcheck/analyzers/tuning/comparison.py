"""Thresholds for comparing runs."""

FEWEST_STEPS = 3
"""Quartiles of fewer steps say nothing of their spread."""

SAME_WORK_SHARE = 0.1
"""Two steps whose bytes or threads are this close hold the same work. Padding and a last short batch vary less."""

STEPS_LEFT_OUT_STEPS = 2
"""Two windows of one loop can differ by this many steps: a cold first one, and a last one that was cut short."""

CROSSING_SHARE = 0.03
"""A saving that moves by less than this share of the step has not changed, even if it crosses into a warning."""

HOST_SPEED_SHARE = 0.25
"""The same host code takes up to this much longer in one run than in the next: another core, a neighbour's load."""

MORE_CALLS_RATIO = 1.5
"""An old line that makes this many times its calls has a new problem. One more layer in a model adds less."""

MOVED_COST_SHARE = 0.25
"""Start-up differs by about this much between runs, with the state of the disk cache. More is worth a line."""

LEAST_SWEEP_NOISE_SHARE = 0.02
"""Separate runs differ by this much even where the steps of each do not."""
