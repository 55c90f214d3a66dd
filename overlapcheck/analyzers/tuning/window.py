"""Thresholds for choosing the steps to judge."""

FEWEST_STEPS = 3
"""Two passes can be alike by chance, and have no median that could show one of them to be slow."""

BUSY_TO_COUNT_RATIO = 1.5
"""A range's share of the GPU's time counts up to this many times its share of the operations: one around each
collective can hold most of the time, and is still no step."""

NEAR_BEST_SHARE = 0.8
"""Ranges or loops that hold this much of what the best one holds are the same work, seen at another depth."""

LEAST_KIND_SHARE = 0.15
"""With less than this of the work, a range or a loop is a chore beside the steps, and no kind of step itself."""

WORK_BETWEEN_SHARE = 0.03
"""Where ranges leave this much GPU work between them, they are only a part of the step."""

PASS_LENGTH_SHARE = 0.1
"""Passes of one loop differ by up to this share of their calls, as libraries split work by its shape."""

LOOP_BUSY_SHARE = 0.6
"""A loop with this much of the GPU's time is the program. Uploading a model can take the rest."""

LOOP_CALL_SHARE = 0.8
"""So is a loop with this much of the calls, where a few large operations of start-up outweigh its small ones."""

RICH_PASS_CALLS = 8
"""A pass with this many different calls runs a model or a solver. One with fewer can be a phase of a script."""

START_UP_PAUSE_NS = 20_000_000
"""Compiling a kernel or loading a library takes longer than this, and dispatching a call far less."""

AUTOTUNING_PARTS = 6
"""The calls before a loop are cut into this many parts. Autotuning brings new code in most of them."""

CHORE_KERNEL_SHARE = 0.02
"""Logging or saving adds fewer kernels than this to the steps between. A model's head adds more to its layers."""

OTHER_KIND_KERNEL_SHARE = 0.3
"""A step that lacks this share of another's launches is of another kind. Evaluation lacks about half of training's."""

OTHER_KIND_SIZE_RATIO = 3.0
"""Batches of one kind differ in GPU time by less than this. Prefill and decode differ by more."""

SLOW_STEP_RATIO = 2.0
"""A step is slow above this many times the median. Noise and batch sizes stay below it."""

COLD_EXCESS_SHARE = 0.25
"""A first or last step that is this much slower than the median holds start-up or tear-down."""

MOST_COLD_STEPS = 5
"""`torch.compile` compiles in the first steps and captures its graphs in the third, and DDP rebuilds its buckets."""

STRETCH_OPS = 100_000
"""The fewest operations that are priced for a long window. A model of these takes under a second."""
STRETCH_ERROR_SHARE = 0.01
"""Of a step: how far a stretch may misstate the time of any sort of call or operation. A warning takes 3%."""
