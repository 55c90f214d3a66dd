import pytest
from pins import pins
from rulecases import model_of, proposals
from tracebuilder import MS, Program, raised


def callbacks(streams=4, apart_ms=0.01):
    """Each stream runs a kernel and a host function of 2 ms, which starts this long after the previous one's end."""
    p, free = Program(), 0
    for _ in p.steps():
        for stream in range(1, streams + 1):
            p.kernel(1, stream, narrow=True)
            earliest = free + int(apart_ms * MS) if stream > 1 else 0
            free = p.op("cuLaunchHostFunc", "host_function", 2, stream, None, not_before=earliest, line=3)["end_ns"]
    return p


def test_host_functions_take_turns_and_queues_are_not_blamed():
    diagnosis = callbacks().diagnose()
    assert raised(diagnosis) == {"host-callback"}
    assert diagnosis.window.predicted_ms == pytest.approx(3.1, rel=0.05)


def test_one_stream_has_nothing_to_wait_for():
    assert not callbacks(streams=1).diagnose().findings


def handed_over(apart_ms):
    return model_of(callbacks(apart_ms=apart_ms))


@pins("model.HOST_FUNCTION_HANDOVER_NS")
def test_a_function_that_starts_well_after_the_last_was_not_waiting_for_it():
    assert proposals("host-callback", handed_over(0.09)) and not proposals("host-callback", handed_over(0.2))
