import numpy as np
import polars as pl
import pytest
from modelbuilder import US, modelled, shift
from pins import pins
from tracebuilder import MS, Program

from overlapcheck.analyzers.base.arrays import where
from overlapcheck.analyzers.model.links import Copies, measure_link, typical_gb_s
from overlapcheck.analyzers.model.ordering import Edge
from overlapcheck.analyzers.model.slowdown import slowed_by_company
from overlapcheck.analyzers.replay.replay import Edit, replay
from overlapcheck.trace.calibration import Calibration
from overlapcheck.trace.kinds import OpKind

MIB = 1 << 20
ASSUMED_DUPLEX_SPEED = 0.72


@modelled
def one_block_of_eight_warps_per_sm(kernels):
    p = Program()
    for _ in range(kernels):
        p.kernel(1, blocks=100, block_threads=256)
    return p


@pins("model.SATURATING_WARPS")
def test_two_half_filled_kernels_run_together_at_full_speed_and_four_do_not():
    def together_ms(model):
        return replay(model, [Edit(drop=where(model.edges.kind == Edge.STREAM))]).end[model.nodes.of_op].max() / MS

    assert together_ms(one_block_of_eight_warps_per_sm(2)) == pytest.approx(1, rel=0.05)
    assert together_ms(one_block_of_eight_warps_per_sm(4)) == pytest.approx(2, rel=0.05)


def link(size, duplex_shares=(0,), duplex_speed=0.6, calibration=None):
    """The link, from pinned uploads at 50 GB/s that each spent a share of their time beside a download."""
    share = np.array(duplex_shares, float)
    own_ns = (1_500 + size / 50) / (1 - share + share * duplex_speed)
    copies = Copies(np.full(len(share), float(size)), np.zeros(len(share), bool), own_ns, own_ns * share)
    none = Copies(np.empty(0), np.empty(0, bool), np.empty(0), np.empty(0))
    return measure_link(copies, none, "", None, calibration)


def uploads(*copies, **options):
    return link(*copies, **options).upload


def reaches(estimate, above, below):
    """Whether the range holds a truth this many percent above the estimate, and one this many below."""
    return [
        estimate.best >= estimate.expected * (1 + above / 100),
        estimate.worst <= estimate.expected * (1 - below / 100),
    ]


@pins(
    "model.OWN_RATE_DOUBT_SHARE",
    "model.CALIBRATED_RATE_DOUBT_SHARE",
    "model.REVERSE_RATE_DOUBT_SHARE",
    "model.USUAL_RATE_DOUBT_SHARE",
    "model.FITTED_DUPLEX_DOUBT_SHARE",
    "model.CALIBRATED_DUPLEX_DOUBT_SHARE",
)
def test_a_range_is_as_wide_as_its_source_is_doubtful():
    calibrated = uploads(1024, calibration=Calibration(50, 50, 30, 30))
    for estimate, likely, unlikely in [
        (uploads(MIB).gb_s, (1, 2), (5, 6)),
        (calibrated.gb_s, (2, 5), (6, 15)),
        (link(MIB).download.gb_s, (5, 10), (15, 25)),
        (uploads(1024).gb_s, (4, 20), (15, 50)),
        (uploads(64 * MIB, [0, 0, 1, 1]).duplex_speed, (2, 4), (10, 15)),
        (calibrated.duplex_speed, (3, 6), (10, 20)),
    ]:
        assert all(reaches(estimate, *likely)) and not any(reaches(estimate, *unlikely))


def test_a_calibration_on_a_slower_link_than_the_traces_may_hide_what_duplex_copies_lose():
    in_a_slow_moment, as_fast = (uploads(MIB, calibration=Calibration(*[gb_s] * 4)).duplex_speed for gb_s in (40, 50))
    assert in_a_slow_moment.expected == as_fast.expected == 1
    assert in_a_slow_moment.worst == pytest.approx(0.8 * as_fast.worst, rel=0.01)


@pins("model.COPY_LATENCY_NS", "model.LINK_SAMPLE_BYTES")
def test_the_rate_comes_from_large_copies_without_their_latency():
    assert uploads(MIB).gb_s.expected == pytest.approx(50, rel=0.02)
    assert uploads(MIB // 4).assumption


@pins("model.DUPLEX_FIT_COPIES", "model.DUPLEX_FIT_SPREAD_SHARE", "model.DUPLEX_FIT_OVERLAP_SHARE")
def test_the_duplex_speed_is_fitted_only_where_the_copies_show_it():
    assert uploads(64 * MIB, [0, 0, 0, 0, 0.9]).duplex_speed.expected == pytest.approx(0.6)
    for unclear in ([0, 0.9], [0.4, 0.4, 0.6, 0.6], [0] * 19 + [0.9]):
        assert uploads(64 * MIB, unclear).duplex_speed.expected == ASSUMED_DUPLEX_SPEED


@pins("model.SLOWEST_DUPLEX_SHARE")
def test_the_other_direction_is_not_blamed_for_a_collapse():
    assert 0.4 < uploads(64 * MIB, [0, 0, 1, 1], duplex_speed=0.2).duplex_speed.expected < 0.6


@modelled
def traffic(up_mib, down_mib):
    p = Program()
    p.upload(1, bytes=int(up_mib * MIB)), p.download(1, bytes=int(down_mib * MIB))
    return p


@pins("model.DUPLEX_TRAFFIC_BYTES", "model.DUPLEX_TRAFFIC_SHARE")
def test_a_trickle_in_one_direction_cannot_slow_the_other():
    assert traffic(10, 2).copies_both_ways and not traffic(10, 0.5).copies_both_ways
    assert traffic(1000, 20).copies_both_ways and not traffic(1000, 5).copies_both_ways


@pytest.mark.parametrize(
    ("name", "compute_major", "gb_s"),
    [
        ("Quadro RTX 5000", 7, 12),
        ("Quadro RTX 4000", 7, 12),
        ("NVIDIA RTX 5000 Ada Generation", 8, 24),
        ("NVIDIA RTX A1000", 8, 12.5),
        ("NVIDIA GeForce RTX 4060 Ti", 8, 12.5),
        ("NVIDIA GeForce RTX 5060 Ti", 12, 26.5),
        ("NVIDIA GeForce RTX 5090", 12, 53),
        ("NVIDIA L40S", 8, 24),
        ("NVIDIA H100 80GB HBM3", 9, 53),
        ("NVIDIA GH200 480GB", 9, 350),
    ],
)
def test_a_gpu_gets_the_rate_of_its_link_with_or_without_its_compute_capability(name, compute_major, gb_s):
    assert typical_gb_s(name, compute_major) == typical_gb_s(name, None) == gb_s


def test_the_compute_capability_decides_for_an_unknown_name():
    assert typical_gb_s("NVIDIA PG509-210", 8) == 24


@modelled
def twice(alone_ms, slower, first_beside=0.0, second_beside=1.0):
    """One kernel runs twice, each time with another beside it for a share of its time."""
    p = Program()
    for ms, share in ((alone_ms, first_beside), (alone_ms * slower, second_beside)):
        kernel = p.kernel(ms, 1, "subject", narrow=True)
        if share:
            other = p.kernel(ms * share, 2, "other", narrow=True)
            shift(other, -2 * US, -2 * US)
        p.now = kernel["end_ns"] + 10_000
    return p


def slowed(model):
    return len(slowed_by_company(model, OpKind.KERNEL, pl.col("name") == "other")[0]) > 0


@pins("model.SLOWED_RATIO", "model.SHORTEST_COMPARED_NS")
def test_a_kernel_was_slowed_if_it_is_long_enough_to_tell_and_much_slower():
    assert slowed(twice(20 * US, 1.5))
    assert not slowed(twice(20 * US, 1.1))
    assert not slowed(twice(5 * US, 1.5))


@pins("model.ALONE_SHARE", "model.BESIDE_OTHERS_SHARE")
def test_only_a_run_nearly_alone_is_compared_with_one_mostly_beside_others():
    assert slowed(twice(1, 1.5, first_beside=0.05, second_beside=0.8))
    assert not slowed(twice(1, 1.5, first_beside=0.2, second_beside=0.8))
    assert not slowed(twice(1, 1.5, first_beside=0.05, second_beside=0.3))
