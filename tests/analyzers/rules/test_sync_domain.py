from functools import cache

import pytest
from pins import pins
from policy_programs import PolicyProgram
from rulecases import model_of, proposals


def beside_a_writer(program=None, writer="send", slowed_ms=2.0, marked=True, launch=None, host_ms=0, **columns):
    """Four kernels of 0.2 ms, the first of which runs beside the writer."""
    program = program or PolicyProgram()
    for _ in program.steps():
        program.host(host_ms)
        sent = program.kernel(slowed_ms, 2, writer, narrow=True, line=5)
        sent |= columns
        if marked:
            program.attribute("remote_memory", 2, of=sent)
        if launch:
            program.attribute("sync_domain", 2, of=sent, **launch)
        for ms in (slowed_ms, 0.2, 0.2, 0.2, 2):
            program.kernel(ms, 1, "publish" if ms != 2 or program.tables["ops"][-1] is sent else "tail", narrow=True)
    return program


def nccl(program=None, **more):
    return beside_a_writer(program, "ncclDevKernel_AllReduce", marked=False, kind="communication", **more)


def with_attribute(setting, stream, **columns):
    program = PolicyProgram()
    program.attribute(setting, stream, **columns)
    return program


def test_a_writer_of_host_memory_is_priced_as_a_ceiling():
    program = beside_a_writer()
    (found,) = program.findings("sync-domain")
    assert (found.severity, found.location.line) == ("note", 5)
    assert "ms, against 200 µs alone, beside send" in found.message
    assert "cudaLaunchMemSyncDomainRemote" in found.fix and "system-scope" in found.fix
    assert found.saving_is_ceiling and found.saving_ms == pytest.approx(1.8, abs=0.02)
    assert not program.findings("contention")


def test_the_remote_domain_on_the_stream_or_the_launch_is_the_fix():
    assert not beside_a_writer(with_attribute("sync_domain", 2, domain=1)).findings("sync-domain")
    assert not beside_a_writer(launch={"domain": 1}).findings("sync-domain")


def test_a_map_can_part_the_streams():
    program = with_attribute("sync_domain_map", 2, default_domain=2, remote_domain=3)
    assert not beside_a_writer(program).findings("sync-domain")


def test_a_map_can_undo_the_fix():
    program = with_attribute("sync_domain_map", 2, default_domain=0, remote_domain=0)
    (found,) = beside_a_writer(program, launch={"domain": 1}).findings("sync-domain")
    assert "cudaLaunchAttributeMemSyncDomainMap" in found.fix


@pytest.mark.parametrize(
    "program",
    [
        lambda: beside_a_writer(PolicyProgram(compute_major=8)),
        lambda: beside_a_writer(marked=False),
        lambda: beside_a_writer(slowed_ms=0.35),
        lambda: beside_a_writer(blocks=100_000),
    ],
    ids=["one domain", "device memory only", "a mild slowdown", "a writer that fills the GPU"],
)
def test_near_misses(program):
    assert not program().findings("sync-domain")


def test_nccl_is_blamed_only_where_the_recording_shows_its_domain():
    (found,) = nccl().findings("sync-domain")
    assert "NCCL_MEM_SYNC_DOMAIN" in found.fix
    assert not nccl(launch={"domain": 1}).findings("sync-domain")
    assert not nccl(PolicyProgram(None)).findings("sync-domain")


def test_without_recorded_domains_another_library_gets_a_note_and_no_saving():
    program = beside_a_writer(PolicyProgram(None), "cross_device_reduce_1stage", marked=False, kind="communication")
    (found,) = program.findings("sync-domain")
    assert (found.severity, found.saving_ms) == ("note", None)
    assert "no saving" in found.message


@cache
def fenced_beside(host_ms):
    return model_of(beside_a_writer(host_ms=host_ms))


@pins("rules.FENCE_DELAY_SHARE")
def test_a_delay_that_is_small_beside_the_step_is_not_mentioned():
    assert proposals("sync-domain", fenced_beside(90)) and not proposals("sync-domain", fenced_beside(300))
