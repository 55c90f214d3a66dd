import pytest
from hostbuilder import SampledProgram, own, place
from tracebuilder import finding, raised


def beside_a_thread(state):
    p = SampledProgram()
    for _ in p.steps():
        for _ in range(4):
            p.seen(5, own(8, "parse_logs"), tid=2)
            p.seen(5, own(15, "watchdog"), "sleeping", tid=3)
            p.runs(5, own(40, "forward"), state)
            p.kernel(1, line=40)
    return p.diagnose()


def test_the_thread_that_holds_the_lock_is_named_and_not_the_one_that_waits():
    diagnosis = beside_a_thread("gil_wait")
    found = finding(diagnosis, "gil-contention")
    assert (raised(diagnosis), place(found)) == ({"gil-contention"}, (8, "parse_logs"))
    assert diagnosis.window.predicted_ms == pytest.approx(4, rel=0.03)


def test_a_busy_thread_that_holds_nobody_up_is_not_blamed():
    diagnosis = beside_a_thread("sleeping")
    assert (raised(diagnosis), place(finding(diagnosis, "host-gap"))) == ({"host-gap"}, (40, "forward"))
