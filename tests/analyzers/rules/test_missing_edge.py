import pytest
from racebuilder import Pass, lines, only, role_streams, rules

from overlapcheck.trace.kinds import Library


def test_each_missing_edge_is_one_finding_with_both_accesses_and_the_allocation():
    first, second = role_streams(False, library=Library.PYCUDA).diagnose().findings
    assert lines(first) == {"first access": 10, "second access": 11, "allocation": 2}
    assert lines(second) == {"first access": 11, "second access": 12, "allocation": 2}
    assert [party.stream for party in first.participants] == [1, 2, None]
    assert (first.severity, first.confidence, first.count, first.location.line) == ("error", "proven", 12, 11)
    assert first.fix == (
        "Record an event on stream 1 after the upload at program.py:10, "
        "and make stream 2 wait for it before the kernel at program.py:11."
    )
    assert "wait_for_event" in first.example
    assert rules(role_streams(True)) == []


def test_one_wait_mends_several_inputs_and_consumers():
    p = Pass()
    a, b = p.alloc(), p.alloc()
    p.kernel(writes=[a], stream=0, line=1), p.kernel(writes=[b], stream=0, line=2)
    p.kernel(reads=[a], stream=1, line=3), p.kernel(reads=[b], stream=1, line=4)
    found = only(p)
    assert "after the kernel at program.py:2" in found.fix and "before the kernel at program.py:3" in found.fix
    assert {place.line for place in found.also_at} == {2, 4}


def test_a_loop_that_races_both_ways_is_one_finding():
    p = Pass()
    x, source = p.alloc(), p.pinned()
    for _ in range(3):
        p.send(x, source, 1, line=1), p.kernel(reads=[x], stream=2, line=2)
    assert "The next upload must wait" in only(p).fix


@pytest.mark.parametrize("guard", ["event", "poll", None])
def test_a_ring_is_clean_while_it_is_guarded(guard):
    p = Pass()
    slots, source = [p.alloc(), p.alloc()], p.pinned()
    for n in range(6):
        if guard == "event":
            p.wait(1, 1 + n % 2, line=1)
        elif guard == "poll":
            p.call("cuEventQuery", event=1 + n % 2, result=600), p.call("cuEventQuery", event=1 + n % 2)
        p.send(slots[n % 2], source, 1, line=2)
        p.record(3, 1, line=3), p.wait(2, 3, line=4)
        p.kernel(reads=[slots[n % 2]], stream=2, line=5)
        p.record(1 + n % 2, 2, line=6)
    assert rules(p) == ([] if guard else ["missing-edge"])


def test_the_guess_without_addresses_gives_way():
    p = role_streams(False)
    assert {f.confidence for f in p.both_runs().findings if f.rule == "missing-edge"} == {"proven"}
    assert {f.confidence for f in p.both_runs(dropped_records=1).findings if f.rule == "missing-edge"} == {"likely"}
