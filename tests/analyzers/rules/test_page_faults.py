from pins import pins
from tracebuilder import MS, Program, finding, raised


def managed(during_kernel):
    p = Program()
    for _ in p.steps():
        p.host(0.1)
        kernel = p.kernel(10)
        first = kernel["start_ns"] if during_kernel else kernel["start_ns"] - 90_000
        for page in range(8):
            start = first + page * (MS if during_kernel else 10_000)
            row = {"kind": "migration", "start_ns": start, "end_ns": start + 5000, "bytes": 65536, "correlation": None}
            p.tables["ops"].append(kernel | row)
    return p.diagnose()


@pins("rules.STALLED_SHARE")
def test_migrations_inside_a_kernel_are_stalls_and_not_hidden_copies():
    diagnosis = managed(True)
    low, high = finding(diagnosis, "page-faults").saving_range_ms
    assert 2 < low < high < 7.1
    assert (diagnosis.devices[0].copies, diagnosis.devices[0].overlap_ns) == (0, 0)


def test_migrations_before_the_kernel_are_fine():
    assert raised(managed(False)) == set()
