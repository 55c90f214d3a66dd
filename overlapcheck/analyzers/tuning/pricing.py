"""Thresholds for turning savings into findings, a plan and a verdict."""

# Findings

WARNING_SHARE = 0.03
"""Of the window. A smaller saving is hard to tell from the noise between two runs, so it fails no build."""

NOTE_SHARE = 0.005
"""Of the window. A fix that saves less is not worth the reader's time."""

REMAINDER_SHARE = 0.1
"""Of the time left after the warnings' fixes. What was small beside the recording can be large beside that."""

SHORTCUT_SHARE = 0.1
"""Of the window. A fix that the others make needless is still shown if it wins this much alone: it may be less work."""

REMAINDER_WARNING_SHARE = 0.1
"""Of what the plan leaves. Time with no known cause must be more than others to warn of: some is a busy machine."""

SHOWN_RANGE_SHARE = 0.01
"""Of the expected value. A narrower range would only repeat it."""

TYPICAL_STEP_SHARE = 0.01
"""A step this near the median is as typical as the median one, and an earlier step is easier to read."""

# The plan

PLANNED_FIXES = 5
"""With more fixes than this the plan orders whole rules, since the replays grow with the combinations."""

JOINT_FIXES = 3
"""The most fixes tried together as one step of the plan. If no such group pays, all that remain are one step."""

PLAN_STEP_SHARE = 0.1
"""Of what is still to win. A step that wins less alone would look like a failure, so it joins those it depends on."""

# The limit and the range

SATURATED_SHARE = 0.85
"""An engine that is this busy is the limit, even where the host only just keeps up with it."""

RESTLESS_GPU_SHARE = 0.8
"""Of the step, in kernels that fill the GPU. Above it the GPU hardly rests, and its power limit may lower the clock."""

LOST_REST_SHARE = 0.1
"""The fixes must raise that share by this much. Otherwise any throttling is already in the recorded times."""

THROTTLED_RATIO = 1.12
"""Matrix products on an H200 took this much longer once the GPU no longer rested between them."""

# Abstaining

LOST_KERNELS_SHARE = 0.2
"""Of the launches. A capture's edges lose a few kernels. With more missing, the idle time is not real."""

REPLAY_ERROR_SHARE = 0.05
"""A replay that misses the recording by more than this could invent or hide a saving of a warning's size."""

UNEXPLAINED_IDLE_SHARE = 0.2
"""Of the window. Where ready kernels wait longer for no visible reason, the main cause is outside the trace."""

# Remarks in the headline

FURTHER_CHANGE_SHARE = 0.1
"""Of the step. A healthy verdict names a note that could win this much, lest it read as "nothing to gain"."""

FOREIGN_WORK_SHARE = 0.3
"""Of the window, spent behind work from outside it. With that much, the window's own code is not the place to look."""

EXPOSED_COMMUNICATION_SHARE = 0.03
"""Of the step. Hiding less communication than this would not earn a warning."""

FEW_COPIES_RATIO = 0.03
"""Copy time against kernel time. Hiding less than this would not earn a warning, so streams cannot help."""

FILLING_KERNELS_SHARE = 0.9
"""Of kernel time, in kernels that fill the GPU. The rest is too little for running them side by side to matter."""

UNDERUSED_GPU_SHARE = 0.25
"""Kernels that use less of the GPU than this leave room for several at once."""

SERIAL_KERNELS_RATIO = 1.2
"""Kernel time against the window. Above it they already run side by side, and need not be told to."""

# Caveats

RECORDING_COST_SHARE = 0.05
"""Of the window. A recorder that takes less than this changes no conclusion."""
