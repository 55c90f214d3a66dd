import numpy as np
import polars as pl

from overlapcheck.tracer.source.samples import explaining_waits, merged, thinned

MS = 1_000_000


def samples(*rows):
    table = pl.DataFrame(rows, schema=["start_ns", "end_ns", "frame"], orient="row")
    return table.with_columns(pl.col("start_ns", "end_ns") * MS, pid=1, tid=1, state=None, holds_gil=None)


def test_a_gap_is_kept_whole_if_the_gpu_waited_in_it():
    ops = pl.DataFrame({"device": 0, "start_ns": [0, 10 * MS, 30 * MS], "end_ns": [10 * MS, 20 * MS, 31 * MS]})
    hidden, begun_hidden, exposed = (2, 4, 0), (6, 8, 1), (25, 28, 2)
    kept = explaining_waits(samples(hidden, begun_hidden, exposed), np.array([0, 5 * MS, 30 * MS]), ops)
    assert kept["frame"].to_list() == [1, 2]


def test_a_long_gap_keeps_fewer_samples_and_their_shares():
    frames = np.random.default_rng(1).random(20_000) < 0.25
    many = samples(*((start, start + 1, int(frame)) for start, frame in enumerate(frames)))
    few = thinned(many, np.array([0, 20_000 * MS]))
    lengths = few["end_ns"] - few["start_ns"]
    assert (few.height, lengths.sum()) == (500, 20_000 * MS)
    assert abs(lengths.filter(few["frame"] == 1).sum() / lengths.sum() - 0.25) < 0.05
    assert thinned(many, np.arange(0, 20_001, 100) * MS).equals(many)


def test_only_equal_samples_that_touch_are_merged():
    joined = merged(samples((0, 1, 7), (1, 2, 7), (3, 4, 7), (4, 5, None), (5, 6, None)))
    assert joined.equals(samples((0, 2, 7), (3, 4, 7), (4, 6, None)))
