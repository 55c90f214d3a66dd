"""NCCL's calls as the real collector records them, against a fake driver."""

import pytest
from recording_cases import PROGRAMS

from overlapcheck.tracer.cupti import tables
from overlapcheck.tracer.launch.capture import Capture
from overlapcheck.tracer.launch.record import RecordOptions, record_program
from overlapcheck.tracer.launcher import rank_and_size


def test_collectives_are_numbered_from_before_the_capture(fake_gpu, fake_libraries, compile_c, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "kernel_kind", lambda name: "communication")  # the fake driver has one name for all
    compile_c(PROGRAMS / "nccl_calls.c", fake_libraries / "libcuda.so.1", "-ldl", "-o", tmp_path / "job")
    capture = Capture(range_name="step", skip=2, steps=1)
    trace = record_program([str(tmp_path / "job")], RecordOptions(capture=capture)).trace
    assert trace.collectives.select("kind", "bytes", "communicator", "sequence", "peer").rows() == [
        ("all-reduce", 1000, "7", 4, None),
        ("all-gather", 40, "7", 5, None),
        ("send", 5, "7", 2, 3),
        ("receive", 6, "7", 2, 1),
    ]
    launches = trace.ops["call"].to_list()
    assert trace.collectives["call"].to_list() == [*launches, launches[-1]]
    assert (trace.info.rank, trace.info.world_size, trace.processes["rank"].to_list()) == (2, 4, [2])


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({"RANK": "9", "WORLD_SIZE": "16", "SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2"}, (9, 16)),
        ({"OMPI_COMM_WORLD_RANK": "3", "OMPI_COMM_WORLD_SIZE": "4"}, (3, 4)),
        ({"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2"}, (1, 2)),
        ({"SLURM_PROCID": "0"}, (None, None)),
        ({"RANK": "first"}, (None, None)),
    ],
)
def test_the_innermost_launcher_gives_the_rank(environment, expected):
    assert rank_and_size(environment) == expected
