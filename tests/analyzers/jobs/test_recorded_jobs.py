"""Jobs that others recorded. Their own clocks are in the notes beside them."""

import pytest
from jobbuilder import late_ranks, warnings_of

from overlapcheck.analyzers.diagnose_ranks import diagnose_ranks
from overlapcheck.analyzers.jobs.merge import merge_ranks
from overlapcheck.analyzers.settings import Settings
from overlapcheck.reports.job.wording import caveats
from overlapcheck.tracer.load import load_trace


def judged(path):
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return merge_ranks(
        [rank for file in files for rank, _ in diagnose_ranks(load_trace([file]), Settings(), file.name)]
    )


@pytest.mark.parametrize(("name", "rank", "fixed_ms"), [("ddp_slow_rank.octrace", 1, 44), ("two_ranks_slow", 0, 22.9)])
def test_the_slow_rank_is_named_and_its_fix_is_priced_on_the_job(shared, name, rank, fixed_ms):
    job = judged(shared / "recordings/everyday" / name)
    assert late_ranks(job) == [rank]
    first = job.plan[0]
    assert [first.predicted_unrecorded_ms, first.predicted_mean_ms] == pytest.approx([fixed_ms] * 2, rel=0.05)


def test_the_healthy_twin_has_no_straggler(shared):
    job = judged(shared / "recordings/everyday/two_ranks_fixed")
    assert job.replayed and not job.stragglers and "straggler" not in warnings_of(job)


def test_eight_ranks_share_one_step_one_cause_and_few_caveats(shared):
    job = judged(shared / "public/field/dlrm-8-ranks")
    assert {rank.window.range for rank in job.ranks} == {"ProfilerStep#10"}
    assert not job.stragglers
    assert len(warnings_of(job)["launch-bound"].ranks) == 8
    assert len(caveats(job)) < 10
