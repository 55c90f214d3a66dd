"""A wait whose data is sent, or gives a size, gets a note that keeps it."""

import pytest
from pins import pins
from rulecases import model_of, proposals
from tracebuilder import Program

from overlapcheck.analyzers.proposals.proposals import Role


def reading(*lines, file="program.py", size=4, between=lambda p: None):
    p = Program()
    for _ in p.steps():
        for _ in range(4):
            p.kernel(1), p.download(0.002, bytes=size, line=1), p.sync(1, line=1), between(p), p.host(0.5)
        p.kernel(1)
    p.tables["sites"][0].update(file=file, code=lines[0], excerpt="\n".join(lines), excerpt_line=1)
    return p.diagnose()


def only_advice(diagnosis):
    (found,) = [found for found in diagnosis.findings if found.rule not in ("host-gap", "exposed-communication")]
    assert (found.rule, found.severity, found.fix_id, found.example) == ("early-sync", "note", None, None)
    assert found.fix.startswith("Keep this wait")
    return found.fix


@pytest.mark.parametrize(
    ("lines", "file", "way_out"),
    [
        (["stream.synchronize()", "comm.Sendrecv(halo, right)"], "solver.py", "CUDA-aware MPI"),
        (["cudaStreamSynchronize(s);", "MPI_Isend(halo, n);"], "solver.cu", "CUDA-aware MPI"),
        (["!$acc wait", "call mpi_isend(halo, n)"], "solver.F90", "host_data use_device"),
        (["n = count.item()", "kept = torch.empty(n)"], "model.py", "fixed size"),
        (["splits = counts.tolist()", "dist.all_to_all_single(y, x, splits)"], "model.py", "pad the exchange"),
        (["tokens = out.tolist()"], "serve.py", "Only if nothing needs the values"),
    ],
)
def test_the_source_shows_the_need(lines, file, way_out):
    assert way_out in only_advice(reading(*lines, file=file))


def test_a_range_shows_the_send():
    def send(p):
        with p.range("MPI_Send"):
            p.host(0.01)

    assert "CUDA-aware MPI" in only_advice(reading("wait()", between=send))


def test_a_read_before_an_all_to_all_gives_its_sizes_and_one_before_an_all_reduce_does_not():
    def collective(name):
        return lambda p: p.op("cuLaunchKernel", "communication", 0.1, 1, None, name=name)

    assert "pad the exchange" in only_advice(reading("f()", between=collective("ncclDevKernel_SendRecv")))
    summed = reading("f()", between=collective("ncclDevKernel_AllReduce"))
    assert [found.severity for found in summed.findings if found.rule == "early-sync"] == ["warning"]


def test_a_send_in_a_comment_is_none():
    diagnosis = reading("total += loss.item()  # then MPI_Send it")
    assert [found.severity for found in diagnosis.findings if found.rule == "early-sync"] == ["warning"]


def exchanging(kernels, copy_ms):
    """With no source lines. The kernels take 1 ms in all."""
    p = Program()
    for _ in p.steps():
        for _ in range(4):
            p.upload(copy_ms)
            for number in range(kernels):
                p.kernel(1 / kernels, name=f"stage{number}")
            p.download(copy_ms), p.sync(1)
    return model_of(p)


def lifted(model):
    return any(proposal.role is Role.FIX for proposal in proposals("early-sync", model))


@pins("rules.HALO_TIME_RATIO", "rules.SOLVER_KERNELS")
def test_what_looks_like_a_halo_exchange_is_in_doubt_and_chunks_are_not():
    assert not lifted(exchanging(kernels=5, copy_ms=0.05))
    assert lifted(exchanging(kernels=5, copy_ms=0.2)) and lifted(exchanging(kernels=2, copy_ms=0.05))
