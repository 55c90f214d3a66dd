from pins import pins

from overlapcheck.analyzers.diagnosis import Verdict, Window
from overlapcheck.analyzers.jobs.merge import merge_ranks
from overlapcheck.analyzers.jobs.rank import Rank, StepCosts


def stragglers(*compute_ms, last_kernels=100):
    """In a job with a step of 100 ms, in which each rank computes and then waits for the others."""
    window = Window("step", "step", (), (), None, 100.0)
    ranks = []
    for number, ms in enumerate(compute_ms):
        costs = StepCosts(ms, 100 - ms, 0, 0, 100 - ms, last_kernels if number == len(compute_ms) - 1 else 100)
        ranks.append(Rank(f"rank{number}", number, Verdict.HEALTHY, "", "compute", window, 5, (), (), (), costs, True))
    return merge_ranks(ranks).stragglers


@pins("jobs.STRAGGLER_LAG_SHARE")
def test_a_straggler_is_behind_by_a_real_part_of_the_step():
    assert [found.rank.number for found in stragglers(80, 80, 80, 90)] == [3]
    assert not stragglers(80, 80, 80, 83)


@pins("jobs.STRAGGLER_DEVIATIONS")
def test_the_last_of_an_uneven_field_is_no_straggler():
    assert not stragglers(56, 60, 64, 68)
    assert [found.rank.number for found in stragglers(56, 60, 64, 85)] == [3]


@pins("jobs.DIFFERENT_WORK_SHARE")
def test_a_rank_with_many_more_kernels_does_other_work():
    assert stragglers(60, 60, 90, last_kernels=125)[0].different_work
    assert not stragglers(60, 60, 90, last_kernels=105)[0].different_work
