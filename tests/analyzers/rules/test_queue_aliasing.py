import pytest
from tracebuilder import Program, finding, raised


def depth_first(queues, named):
    p = Program()
    for _ in p.steps():
        heads = {}
        for stream in range(12):
            for _ in range(3):
                queue = stream % queues
                op = p.kernel(
                    1, stream + 1, narrow=True, not_before=heads.get(queue, 0), queue=queue if named else None
                )
                heads[queue] = op["start_ns"] + 1000
    return p.diagnose()


@pytest.mark.parametrize(("named", "confidence"), [(True, "proven"), (False, "likely")])
def test_twelve_streams_on_eight_queues(named, confidence):
    diagnosis = depth_first(8, named)
    assert finding(diagnosis, "queue-aliasing").confidence == confidence
    assert (diagnosis.window.measured_ms, diagnosis.window.predicted_ms) == pytest.approx((5, 3), rel=0.04)


def test_a_queue_for_each_stream_is_fine():
    assert raised(depth_first(12, True)) == set()


def test_one_connection_beside_communication_is_left_as_it_is():
    p = Program(cuda_environment={"CUDA_DEVICE_MAX_CONNECTIONS": "1"})
    for _ in p.steps():
        head = 0
        for stream in (1, 1, 2, 2):
            head = p.kernel(1, stream, narrow=True, not_before=head, queue=0)["start_ns"] + 1000
        p.sync(), p.op("cuLaunchKernel", "communication", 0.1, 1, None, name="ncclAllReduce", queue=0)
    found = finding(p.diagnose(), "queue-aliasing")
    assert found.severity == "note" and "Megatron" in found.fix and "=32" not in found.fix
