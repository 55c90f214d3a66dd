from tracebuilder import Program, finding


def failing(name, result):
    p = Program()
    for _ in p.steps():
        p.kernel(1), p.call(name, result=result, line=3)
    return p.diagnose()


def test_a_failed_launch_is_unsafe():
    diagnosis = failing("cudaLaunchKernel", 9)
    found = finding(diagnosis, "failed-call")
    assert (diagnosis.verdict, found.count, found.location.line) == ("unsafe", 3, 3)
    assert "invalid launch configuration" in found.message


def test_a_failed_allocation_is_a_note():
    assert finding(failing("cudaMalloc", 2), "failed-call").severity == "note"


def test_not_ready_is_no_failure():
    assert not failing("cudaEventQuery", 600).findings


def test_asking_for_a_kind_of_memory_handle_is_no_failure():
    assert not failing("cuMemCreate", 800).findings
    assert finding(failing("cuMemCreate", 2), "failed-call").severity == "note"
