"""Thresholds for telling which bytes an operation touches, and so which pairs conflict."""

WHOLE_SHARE = 0.9
"""An access that covers this much of a block counts as covering all of it, since allocators round blocks up."""

FAIR_PART_SHARE = 1 / 8
"""An access that covers less of the data behind a kernel's pointer may be a halo that the kernel skips: only a note."""

UNCHANGED_HEAD_BYTES = 8
"""A write is seen as the bytes that changed. It still belongs to its pointer if one value before it stayed the same."""

UNCHANGED_HEAD_RATIO = 0.5
"""Likewise for a longer unchanged head, against the change's length. Further on, the change may be another slice."""

LAUNCHES_PER_SLICE_RATIO = 0.75
"""A kernel given one pointer about once for each slice picks its slice by an offset. Slices are counted roughly."""

EQUAL_SLICES_RATIO = 2.0
"""Parts whose sizes differ by more than this are separate arrays in one heap, not chunks of one array."""

PADDING_BYTES = 512
"""Allocators round a block up by less than this, so a write that leaves less unwritten has filled the block."""

POOL_FIT_SHARE = 0.5
"""A request for at least this much of a freed block could have been given it. Smaller ones likely fit elsewhere."""

TRIED_RECORDS = 4
"""The event that was meant to order an access is among the next few records on its stream. Later ones serve others."""

EXPLAINED_CONFLICTS = 4
"""A misused event is sought in the first few rounds of a race, since a loop's first round can differ from the rest."""
