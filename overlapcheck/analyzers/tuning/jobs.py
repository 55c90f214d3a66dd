"""Thresholds for comparing the ranks of a job."""

STRAGGLER_LAG_SHARE = 0.05
"""Of a step. Ranks always differ a little, and a rank that is less far behind is not worth chasing."""

STRAGGLER_DEVIATIONS = 5
"""A straggler is also this many median deviations behind the others, so the last of an uneven field is not one."""

DIFFERENT_WORK_SHARE = 0.1
"""A rank whose kernel count differs by more than this runs other work, as a pipeline stage does."""
