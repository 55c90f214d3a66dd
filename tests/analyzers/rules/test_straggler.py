from functools import cache

import pytest
from jobbuilder import Ranks, data_parallel, late_ranks, warnings_of
from pins import pins

from overlapcheck.analyzers.jobs.merge import merge_ranks


def close(ms):
    return pytest.approx(ms, rel=0.03)


@pytest.mark.parametrize("metadata", ["sequence", None])
def test_a_late_host_is_named_with_its_line_and_priced_on_the_job(metadata):
    job = data_parallel(3, lambda rank, _: 40 * (rank == 1), metadata=metadata).judge()
    found = warnings_of(job)["straggler"]
    assert [rank.number for rank in found.ranks] == late_ranks(job) == [1]
    assert (found.finding.location.line, found.finding.saving_ms) == (20, close(40))
    assert found.finding.message.startswith("In 3 of 3 steps, the other ranks wait 40.0 ms for rank 1. Its own cause")
    assert (job.window.mean_ms, job.window.predicted_mean_ms) == (close(50.3), close(10.4))
    assert [(round(rank.wait_ms), rank.transfer_ms) for rank in job.ranks] == [(ms, close(0.3)) for ms in (40, 0, 40)]
    assert "exposed-communication" not in {shared.finding.rule for shared in job.findings}


def test_a_late_hosts_fix_is_priced_on_both_clocks():
    job = Ranks(2, call_overhead_ns=5000)
    for _ in job.steps():
        for _ in range(20):
            job.each(lambda p: (p.host(0.04), p.kernel(0.01, line=10)))
        job[1].host(40)
        job.each(lambda p: p.kernel(10, line=20)), job.collective(0.3)
    first = job.judge().plan[0]
    assert first.predicted_unrecorded_ms + 0.1 < first.predicted_mean_ms == close(11.2)


def test_slow_kernels_are_priced_by_the_other_ranks_pace():
    job = data_parallel(compute=lambda rank: [16, 10][rank]).judge()
    assert [(found.rank.number, found.cause, found.finding) for found in job.stragglers] == [(0, "compute", None)]
    assert job.window.predicted_mean_ms == close(10.3)


def test_a_pause_that_moves_between_the_ranks_is_one_finding():
    job = data_parallel(3, lambda rank, step: 30 * (step % 3 == rank), steps=7).judge()
    finding = warnings_of(job)["straggler"].finding
    assert [found.late_steps for found in job.stragglers] == [2, 2, 2]
    assert "changes from step to step" in finding.message and "in the same step" in finding.fix
    assert job.window.predicted_mean_ms == close(10.4)


def test_a_pause_that_all_ranks_share_is_no_straggler():
    job = data_parallel(2, lambda *_: 30).judge()
    assert list(warnings_of(job)) == ["host-gap"] and not job.stragglers


def test_a_rank_that_only_passes_a_delay_on_is_not_blamed():
    job = Ranks(4)
    for _ in job.steps():
        job.each(lambda p: p.kernel(30 if p is job[3] else 10))
        job.collective(1, [0, 1]), job.collective(1, [2, 3]), job.collective(1, [0, 2]), job.collective(1, [1, 3])
    judged = job.judge()
    assert late_ranks(judged) == [3] and judged.window.predicted_mean_ms == close(12)


def test_a_rank_that_leaves_each_collective_last_is_not_late_for_the_next():
    """Ranks on one GPU end a collective a time slice apart."""
    job = Ranks(2)
    for _ in job.steps(6):
        job.each(lambda p: p.kernel(10))
        for _ in range(4):
            job.collective(3)
            job[1].tables["ops"][-1]["end_ns"] = job[1].stream_free[101, 1] = job[1].stream_free[101, 1] + 1_000_000
        job[0].sync(), job[0].host(1)
    judged = job.judge()
    assert judged.replayed and not judged.stragglers


def test_a_profiler_that_started_late_makes_no_straggler():
    job = Ranks(2)
    job[1].host(8)
    for _ in job.steps(1):
        job.each(lambda p: p.kernel(10)), job.collective(0.3)
    judged = job.judge()
    assert not judged.stragglers and "began their only step 8.00 ms apart" in judged.caveats[0]


@cache
def late_by(ms, every=1):
    return data_parallel(2, lambda rank, step: ms * (rank == 1 and step % every == 0), steps=2 + 2 * every).summaries()


@pins("jobs.LATE_SHARE")
def test_being_last_by_a_little_is_not_being_late():
    assert late_ranks(merge_ranks(late_by(2))) == [1]
    assert not merge_ranks(late_by(0.7)).stragglers
