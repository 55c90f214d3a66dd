import pytest
from racebuilder import Pass, lines, only, rules

from overlapcheck.trace.kinds import Library


@pytest.mark.parametrize("waits_for", [1, 2])
def test_the_host_reads_a_download(waits_for):
    p = Pass(library=Library.PYTORCH)
    result = p.pinned(line=1)
    p.fetch(p.alloc(), result, 1, line=2)
    p.sync(waits_for), p.host(50), p.touch(result, line=3)
    if waits_for == 1:
        assert rules(p) == []
        return
    found = only(p)
    assert (found.rule, found.confidence, found.location.line) == ("host-race", "proven", 3)
    assert lines(found) == {"first access": 2, "second access": 3, "allocation": 1}


@pytest.mark.parametrize(("mode", "expected"), [("write", ["host-race"]), ("read", [])])
def test_the_host_refills_a_staging_buffer(mode, expected):
    p = Pass()
    staging = p.pinned()
    for _ in range(3):
        p.touch(staging, mode, line=1), p.send(p.alloc(), staging, line=2)
    assert rules(p) == expected


@pytest.mark.parametrize("waits", [True, False])
def test_a_worker_thread_of_a_library_touches_the_buffer(waits):
    p = Pass()
    result = p.pinned()
    p.fetch(p.alloc(), result, line=2)
    if waits:
        p.sync(1)
    with p.thread(5):
        p.touch(result)
    assert rules(p) == ([] if waits else ["host-race"]) and "Undecided" not in p.diagnose().safety.summary
