"""Thresholds for comparing the ranks of a job."""

STRAGGLER_LAG_SHARE = 0.05
"""Of a step. Ranks always differ a little, and a rank that is less far behind is not worth chasing."""

STRAGGLER_DEVIATIONS = 5
"""A straggler is also this many median deviations behind the others, so the last of an uneven field is not one."""

DIFFERENT_WORK_SHARE = 0.1
"""A rank whose kernel count differs by more than this runs other work, as a pipeline stage does."""

UNMET_SHARE = 0.2
"""Of the collectives matched by their order. Clocks drift, so in a few a rank seems to leave before the last arrives.
In more than this, they were different collectives, as those of two subgroups are."""

EXPOSED_SHARE = 0.05
"""Of a step. Every job has some communication that nothing hides, such as its last bucket of gradients."""

SMALLEST_BUCKET_BYTES = 4 << 20
"""The pieces of a smaller bucket would take their latency more than their transfer, so splitting it wins nothing."""

LATE_SHARE = 0.1
"""Of a step. Some rank is always last, by a time slice or a slow launch. One that is later than this was held up."""

TURNS_LATE_SHARE = 0.25
"""Of a step. Ranks on one GPU get it in slices of 2 ms. With three backward passes a step, that made one 13% late."""

REPLAY_ERROR_SHARE = 0.1
"""Of a step. Each stretch of the job is its slowest rank's, so the errors of the ranks' own replays can add up."""
