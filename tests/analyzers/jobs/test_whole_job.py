from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from jobbuilder import MIB, Ranks, data_parallel, late_ranks, warnings_of
from pins import pins

from overlapcheck.analyzers.jobs.merge import merge_ranks
from overlapcheck.analyzers.jobs.rank import number_in
from overlapcheck.analyzers.jobs.stragglers import median_of_others


def close(ms):
    return pytest.approx(ms, rel=0.03)


def test_a_fix_that_only_lengthens_a_wait_wins_nothing():
    job = Ranks(2)
    for _ in job.steps():
        job[0].upload(10, pageable=True, line=5), job[0].kernel(10), job[1].kernel(20)
        job.collective(0.3)
    judged = job.judge()
    (pinning,) = [shared.finding for shared in judged.findings if shared.finding.rule == "pageable-copy"]
    assert judged.ranks[0].verdict == "fixable" and judged.verdict == "healthy"
    assert (pinning.severity, pinning.saving_ms) == ("note", pytest.approx(0, abs=0.05))


def test_a_fix_on_every_rank_wins_as_much_on_the_job():
    job = Ranks(2)
    for _ in job.steps():
        job.each(lambda p: (p.upload(10, pageable=True, line=5), p.kernel(10))), job.collective(0.3)
    judged = job.judge()
    assert warnings_of(judged)["pageable-copy"].finding.saving_ms == close(10 - 10 / 1.2)  # 10 GB/s become 12
    assert [step.predicted_mean_ms for step in judged.plan] == [close(18.6)]


def test_collectives_beside_compute_keep_overlapping_once_the_late_rank_is_mended():
    job = Ranks(2)
    for _ in job.steps():
        job.each(lambda p: p.kernel(0.01, line=1)), job[1].host(30)
        for _ in range(3):
            job.each(lambda p: (p.kernel(5, line=2), p.record(1, 1), p.wait(2, 1))), job.collective(2, stream=2)
    judged = job.judge()
    assert (judged.window.mean_ms, judged.window.predicted_mean_ms) == (close(47), close(17.1))
    (use,) = judged.communication
    assert (use.kind, use.count, use.transfer_ms, use.gb_s) == ("all-reduce", close(3), close(6), close(MIB / 2e6))


def test_a_late_sender_holds_up_its_receiver():
    job = Ranks(2, metadata="communicator")
    for _ in job.steps():
        job[0].kernel(25), job[1].kernel(10), job.collective(1, kind="send")
    judged = job.judge()
    assert late_ranks(judged) == [0] and judged.window.predicted_mean_ms == close(11)


@pytest.mark.parametrize("metadata", ["sequence", "communicator", None])
def test_traces_that_begin_at_different_steps_are_aligned(metadata):
    pauses = [0, 0, 7, 19, 11, 29, 13, 23]
    job = data_parallel(2, lambda rank, step: pauses[step] * (rank == 0), steps=8, metadata=metadata)
    judged = job.judge(from_ms={1: job[1].tables["ranges"][2]["start_ns"] / 1e6})
    assert [rank.instances for rank in judged.ranks] == [8, 6]
    assert [round(rank.wait_ms) for rank in judged.ranks] == [0, 17]


@cache
def two_unnamed_subgroups(uneven_steps):
    job = Ranks(4, metadata=None)
    behind_ms = Counter(dict([(4, 3), (6, 5), (2, 7), (8, 9)][:uneven_steps]))  # the second pair trails the first
    for step in job.steps(10):
        for rank, p in enumerate(job):
            p.kernel(20 + (rank >= 2) * (behind_ms[step] - behind_ms[step - 1]))
        job.collective(1, [0, 1]), job.collective(1, [2, 3])
    return job.summaries()


@pins("jobs.UNMET_SHARE")
def test_collectives_that_do_not_overlap_are_not_taken_for_one():
    job = merge_ranks(two_unnamed_subgroups(4))
    assert not job.replayed and "do not show which of the ranks' collectives belong together" in job.caveats[0]
    assert merge_ranks(two_unnamed_subgroups(1)).replayed


@cache
def healthy():
    return data_parallel().summaries()


def with_unseen_time(share):
    """The healthy job as if each step had taken longer than its ranks' models explain."""
    ranks = []
    for rank in healthy():
        times = ("start_ns", "end_ns", "step_begin_ns", "step_end_ns", "step_elapsed_ns")
        longer = {name: getattr(rank.outline, name) * (1 + share) for name in times}
        ranks.append(replace(rank, outline=replace(rank.outline, **longer)))
    return merge_ranks(ranks)


@pins("jobs.REPLAY_ERROR_SHARE")
def test_a_job_that_its_replay_misses_is_judged_rank_by_rank():
    assert with_unseen_time(0.06).replayed
    assert "misses the measured step" in with_unseen_time(0.25).caveats[0]


def test_the_cycles_of_one_profiler_are_one_rank():
    first, second = healthy()
    files = [
        (first, "host_7.200.pt.trace.json"),
        (first, "host_7.1000.pt.trace.json"),
        (second, "host_8.900.pt.trace.json"),
    ]
    job = merge_ranks([replace(rank, file=file) for rank, file in files])
    assert [rank.file for rank in job.ranks] == ["host_7.1000.pt.trace.json", "host_8.900.pt.trace.json"]
    assert "leaves out 1 file" in job.caveats[0]


def test_places_that_differ_only_in_pytorchs_counters_are_one():
    ranks = data_parallel(2, lambda *_: 30).summaries()
    for number, rank in enumerate(ranks):
        place = replace(rank.findings[0].location, file=None, range=f"aten::mm, seq = 4, op_id = {number}")
        ranks[number] = replace(rank, findings=(replace(rank.findings[0], location=place),))
    assert [len(shared.ranks) for shared in merge_ranks(ranks).findings] == [2]


@pytest.mark.parametrize("values", [[3, 1], [5, 1, 3], [4, 4, 1, 9], [7, 2, 9, 4, 1]])
def test_the_median_of_the_others(values):
    expected = [np.median(values[:at] + values[at + 1 :]) for at in range(len(values))]
    assert median_of_others(np.array(values, float)).tolist() == expected


def test_the_profilers_cost_is_left_out_of_the_jobs_headline_and_savings():
    def judged(**info):
        job = Ranks(2, **info)
        for _ in job.steps():
            for _ in range(100):
                job.each(lambda p: (p.host(0.02), p.kernel(0.002, line=10)))
            job.collective(0.1)
        return job.judge()

    unknown, known = judged(), judged(call_overhead_ns=3000)
    assert unknown.window.unrecorded_ms is None
    assert known.window.mean_ms == unknown.window.mean_ms
    assert known.window.predicted_mean_ms == unknown.window.predicted_mean_ms
    added_ms = known.window.mean_ms - known.window.unrecorded_ms
    assert added_ms >= 0.3
    savings_ms = [warnings_of(job)["launch-bound"].finding.saving_ms for job in (unknown, known)]
    assert savings_ms[0] - savings_ms[1] == pytest.approx(added_ms, rel=0.1)


@pytest.mark.parametrize(
    ("file", "number"), [("a/rank-12_step5.json", 12), ("crank3.json", None), ("worker7f3a", None)]
)
def test_a_rank_in_a_files_name_is_a_whole_word(file, number):
    assert number_in(file) == number


@pins("jobs.TURNS_LATE_SHARE")
def test_a_busy_rank_that_shares_the_gpu_is_late_only_when_far_behind():
    def late(extra_ms, takes_turns=True):
        ranks = data_parallel(compute=lambda rank: 10 + extra_ms * rank).summaries()
        shared = [replace(rank, outline=replace(rank.outline, takes_turns=takes_turns)) for rank in ranks]
        return late_ranks(merge_ranks(shared))

    assert (late(2, takes_turns=False), late(2), late(8)) == ([1], [], [1])
