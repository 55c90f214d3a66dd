from dataclasses import replace

import pytest
from pins import pins
from racebuilder import MIB, Pass, only, rules

from overlapcheck.analyzers.races.conflicts import Standing, find_conflicts
from overlapcheck.analyzers.races.memory import gather_memory


@pytest.mark.parametrize(("parts", "confidence"), [(1, "proven"), (2, "likely")])
def test_a_pointer_is_proven_only_where_all_it_can_reach_is_written(parts, confidence):
    p = Pass()
    x = p.alloc().part(0, parts)
    p.send(x, p.pinned(), 1), p.kernel(reads=[x], stream=2)
    found = only(p)
    assert found.confidence == confidence and bool(found.assumptions) == (confidence == "likely")


def test_a_change_that_begins_after_its_pointer_still_meets_the_reader():
    p = Pass()
    x = p.alloc()
    p.access(p.kernel(stream=1), "write", replace(x, address=x.address + 4, bytes=x.bytes - 4), pointer=x.address)
    p.kernel(reads=[x], stream=2)
    assert rules(p) == ["missing-edge"]


def test_a_pointer_does_not_reach_other_data_in_its_heap():
    p = Pass()
    heap = p.alloc()
    p.send(heap.part(5, 8), p.pinned(), 1), p.kernel(reads=[heap.part(1, 8)], stream=2)
    assert rules(p) == []


def test_a_word_that_may_be_no_pointer_raises_nothing():
    p = Pass()
    x = p.alloc()
    p.kernel(writes=[x], stream=1)
    p.access(p.kernel(stream=2), "unknown", x, exact=False)
    assert rules(p) == []


@pytest.mark.parametrize("by_offset", [False, True])
def test_shared_weights_and_disjoint_slices_are_clean(by_offset):
    p = Pass()
    weights, data, out, host = p.alloc(), p.alloc(), p.alloc(), p.pinned()
    p.send(weights, host, blocking=True)
    for _ in p.steps(2):
        for n in range(4):
            p.send(data.part(n, 4), host.part(n, 4), n + 1, line=1)
            op = p.kernel(reads=[weights, data if by_offset else data.part(n, 4)], stream=n + 1, line=2)
            p.access(op, "write", out.part(n, 4), pointer=(out if by_offset else out.part(n, 4)).address)
            p.fetch(out.part(n, 4), host.part(n, 4), n + 1, line=3)
    assert rules(p) == []


def test_a_consumer_of_the_whole_block_needs_every_slice():
    p = Pass()
    data, host = p.alloc(), p.pinned()
    for n in range(4):
        p.send(data.part(n, 4), host.part(n, 4), n + 1, line=1)
    p.kernel(reads=[data], stream=1, line=2)
    found = only(p)
    assert found.confidence == "likely" and "Do the same for" in found.fix


def test_a_halo_beside_a_kernel_on_the_interior_is_only_a_note():
    p = Pass()
    grid, host = p.alloc(), p.pinned()
    p.send(grid, host, blocking=True)
    p.send(grid.part(0, 512), host.part(0, 512), 2), p.kernel(reads=[grid], stream=1)
    assert only(p).severity == "note"


@pytest.mark.parametrize(("shift", "expected"), [(256, []), (255, ["missing-edge"]), (1024, ["missing-edge"])])
def test_pitched_copies_conflict_by_their_rows(shift, expected):
    p = Pass()
    image = p.alloc()
    for stream, offset in ((1, 0), (2, shift)):
        columns = replace(image, address=image.address + offset, bytes=256)
        p.access(p.upload(1, stream), "write", columns, rows=100, pitch=1024)
    assert rules(p) == expected


def standings(p):
    """How sure each conflict is."""
    conflicts, _ = find_conflicts(gather_memory(p.trace()))
    return {Standing(standing) for standing in conflicts.standing}


def read_beside_a_write(begin, end, size=MIB, by_kernel=False):
    """One stream writes these bytes of a block. A kernel on another is given the block's pointer."""
    p = Pass()
    x = p.alloc(size)
    written = replace(x, address=x.address + begin, bytes=end - begin)
    if by_kernel:
        p.access(p.kernel(stream=1), "write", written, pointer=x.address)
    else:
        p.send(x, p.pinned(size), blocking=True), p.send(written, p.pinned(size), 1)
    p.kernel(reads=[x], stream=2)
    return standings(p)


@pins("races.PADDING_BYTES")
def test_a_write_that_leaves_only_padding_has_filled_the_block():
    assert read_beside_a_write(0, MIB - 400) == {Standing.PROVEN}
    assert read_beside_a_write(0, MIB - 1024) == {Standing.LIKELY}


@pins("races.FAIR_PART_SHARE")
def test_a_quarter_of_the_data_is_a_race_and_a_sixteenth_may_be_a_halo():
    assert read_beside_a_write(0, MIB // 4) == {Standing.LIKELY}
    assert read_beside_a_write(0, MIB // 16) == {Standing.PATCH}


@pins("races.UNCHANGED_HEAD_BYTES")
def test_a_changed_second_value_belongs_to_the_pointer_and_a_later_field_does_not():
    assert read_beside_a_write(8, 16, by_kernel=True)
    assert not read_beside_a_write(24, 32, by_kernel=True)


@pins("races.UNCHANGED_HEAD_RATIO")
def test_a_change_after_a_short_head_belongs_to_the_pointer_and_the_second_half_does_not():
    assert read_beside_a_write(MIB // 4, MIB, by_kernel=True)
    assert not read_beside_a_write(MIB // 2, MIB, by_kernel=True)


def readers_of_the_base(sizes, launches):
    """Streams upload consecutive parts of a block. The first of them then each launch a kernel on its base pointer."""
    p = Pass()
    data = p.alloc(sum(sizes) * MIB)
    for n, size in enumerate(sizes):
        p.send(replace(data, address=data.address + sum(sizes[:n]) * MIB, bytes=size * MIB), p.pinned(), n + 1, line=1)
    for n in range(launches):
        p.kernel(reads=[data], stream=n + 1, line=2)
    return standings(p)


@pins("races.WHOLE_SHARE", "races.LAUNCHES_PER_SLICE_RATIO")
def test_a_launch_for_each_slice_picks_it_by_offset_and_fewer_launches_need_every_slice():
    assert readers_of_the_base([1, 1], launches=1) == {Standing.LIKELY}
    assert readers_of_the_base([1] * 6, launches=2) == {Standing.LIKELY}
    assert readers_of_the_base([1] * 4, launches=4) == {Standing.OFFSET}


@pins("races.EQUAL_SLICES_RATIO")
def test_unequal_parts_of_a_block_are_separate_arrays():
    assert readers_of_the_base([3, 3, 2], launches=1) == {Standing.LIKELY}
    assert not readers_of_the_base([1, 4, 1], launches=1)
