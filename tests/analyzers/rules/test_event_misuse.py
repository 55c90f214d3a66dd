import pytest
from pins import pins
from racebuilder import MIB, Pass, lines, only, rules

from overlapcheck.reports.wording import participant


def test_a_ring_without_its_forward_edge_has_not_misused_its_events():
    p = Pass()
    slots, source = [p.alloc(), p.alloc()], p.pinned()
    for n in range(6):
        p.wait(1, 1 + n % 2, line=1)
        p.send(slots[n % 2], source, 1, line=2), p.kernel(writes=[slots[n % 2]], stream=2, line=5)
        p.record(1 + n % 2, 2, line=6)
    assert rules(p) == ["missing-edge"]


@pytest.mark.parametrize("one_block", [False, True])
@pytest.mark.parametrize("events", [(1, 1, 1), (1, 2, 3)])
def test_one_event_is_recorded_on_three_streams(events, one_block):
    p = Pass()
    whole = p.alloc(3 * MIB)
    parts = [whole.part(n, 3) if one_block else p.alloc() for n in range(3)]
    for _ in p.steps():
        for stream, (part, event) in enumerate(zip(parts, events, strict=True), 1):
            p.kernel(writes=[part], stream=stream, line=stream), p.record(event, stream, line=5)
        for event in set(events):
            p.wait(4, event, line=6)
        p.kernel(reads=[whole] if one_block else parts, stream=4, line=7)
    if len(set(events)) == 3:
        assert rules(p) == []
        return
    found = only(p)
    assert (found.rule, found.location.line, lines(found)["record"]) == ("event-misuse", 6, 5)
    assert "separate event" in found.fix
    assert participant(found.participants[-1]) == "the wait for the event, stream 4"


@pytest.mark.parametrize("order", ["wpre", "pwre", "pwer", "wepr", "prwe"])
def test_a_wait_comes_before_the_record(order):
    p = Pass()
    x = p.alloc()
    steps = {
        "p": lambda: p.kernel(writes=[x], stream=1, line=1),
        "r": lambda: p.record(1, 1, line=2),
        "w": lambda: p.wait(2, 1, line=3),
        "e": lambda: p.kernel(reads=[x], stream=2, line=4),
    }
    for _ in p.steps():
        for step in order:
            steps[step]()
    assert [(f.rule, f.location.line) for f in p.diagnose().findings] == [("event-misuse", 3)] * (order != "prwe")


def test_the_host_waits_for_an_event_before_its_record():
    p = Pass()
    result = p.pinned()
    p.fetch(p.alloc(), result), p.sync(event=1), p.touch(result), p.record(1, 1)
    assert rules(p) == ["event-misuse"]


def test_recording_again_without_a_wait_is_harmless_where_nothing_races():
    p = Pass()
    x = p.alloc()
    p.record(1, 3), p.kernel(writes=[x], stream=1), p.record(1, 1), p.record(1, 1), p.wait(2, 1)
    p.kernel(reads=[x], stream=2)
    assert rules(p) == []


def early_wait(other_records=0, rounds_without_the_event=0):
    p = Pass()
    for number in range(rounds_without_the_event + 1):
        x, uses_the_event = p.alloc(), number == rounds_without_the_event
        if uses_the_event:
            p.wait(2, 1, line=3)
        p.kernel(writes=[x], stream=1, line=1)
        for event in range(other_records):
            p.record(10 + event, 1, line=5)
        if uses_the_event:
            p.record(1, 1, line=2)
        p.kernel(reads=[x], stream=2, line=4)
    return rules(p)


@pins("races.TRIED_RECORDS")
def test_the_event_is_found_behind_timing_events_but_a_distant_one_is_unrelated():
    assert early_wait(other_records=2) == ["event-misuse"]
    assert early_wait(other_records=8) == ["missing-edge"]


@pins("races.EXPLAINED_CONFLICTS")
def test_the_event_may_be_skipped_in_the_first_rounds_but_not_in_most():
    assert early_wait(rounds_without_the_event=2, other_records=3) == ["event-misuse"]
    assert early_wait(rounds_without_the_event=8, other_records=3) == ["missing-edge"]
