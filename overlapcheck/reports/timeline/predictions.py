"""The predicted timelines of a page: one replay for each way to tick its fixes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from overlapcheck.analyzers.diagnosis import Diagnosis, Finding, Lane, Timeline, Verdict
from overlapcheck.reports.aggregation import Bins, Span, busy_shares, elapsed_spans
from overlapcheck.reports.timeline.columns import among, shifted, timed_columns

MOST_TOGGLES = 4
_STREAM = ["pid", "stream"]
_CLOCK_SLACK_NS = 1000
"""A replay can start an operation this much before the end of the one ahead, as the GPU's timestamps do."""


@dataclass(frozen=True)
class Fixes:
    toggles: tuple[Finding, ...] = ()
    """Those that can be ticked. Bit i of a prediction's index says whether toggle i is in."""
    standing: tuple[Finding, ...] = ()
    """Further fixes, which are in every prediction."""

    @classmethod
    def of(cls, diagnosis: Diagnosis) -> "Fixes":
        if diagnosis.verdict is Verdict.INCONCLUSIVE:
            return cls()
        fixes = tuple(found for found in diagnosis.findings if found.fix_id is not None)
        return cls(fixes[:MOST_TOGGLES], fixes[MOST_TOGGLES:])

    def ticked(self, bits: int) -> list[int]:
        chosen = [found for bit, found in enumerate(self.toggles) if bits >> bit & 1]
        return [found.fix_id for found in (*chosen, *self.standing) if found.fix_id is not None]


def nearest(ops: pl.DataFrame, step: Span, count: int) -> list[int]:
    distance = pl.max_horizontal(step[0] - pl.col("start_ns"), pl.col("start_ns") - step[1], 0)
    return ops.sort(distance, "start_ns")["op"].head(count).to_list()


def predictions(
    timeline: Timeline,
    fixes: Fixes,
    ops: pl.DataFrame,
    drawn: Sequence[int],
    op_index: dict[int, int],
    steps_before: Sequence[int | None],
    priced: range,
    origin_ns: int,
    bin_count: int,
) -> list[dict[str, Any]]:
    """`ops` are the recorded operations, and those in `drawn` are kept one by one.

    Only the `priced` steps are replayed. Under any other step, a page shows one of those.
    """
    before = [None if step is None or step not in priced else step - priced.start for step in steps_before]
    shown = [(step - priced.start) % len(priced) for step in range(len(steps_before))]
    recorded = ops.select(
        "track", "lane", "call", *_STREAM, was_start="start_ns", was_end="end_ns", drawn=among("op", drawn)
    )
    made = []
    for bits in range(2 ** len(fixes.toggles)):
        prediction = timeline.replay(fixes.ticked(bits))
        rows = prediction.ops.hstack(recorded.head(len(prediction.ops)))
        detailed = rows.filter("drawn").sort("start_ns", maintain_order=True)
        spans = prediction.spans_ns
        bins = Bins.over((min(start for start, _ in spans), max(end for _, end in spans)), bin_count)
        others = rows.select("track", "start_ns", "end_ns").filter(~rows["drawn"])
        steps = shifted(elapsed_spans(spans, before[priced.start : priced.stop]), origin_ns)
        made.append(
            {
                "timeMs": prediction.unrecorded_ms or prediction.mean_ms or prediction.time_ms,
                "steps": [steps[step] for step in shown],
                "ops": {**timed_columns(detailed, origin_ns, "pinned"), "op": [op_index[op] for op in detailed["op"]]},
                "otherOps": busy_shares(others, "track", bins, origin_ns),
                "movedTracks": _moved_tracks(detailed),
            }
        )
    return made


def _moved_tracks(ops: pl.DataFrame) -> list[int]:
    """The tracks that need new streams, because one stream cannot run its work at once or in another order.

    A stream that is split keeps its kernels and gives up its copies, unless the kernels themselves run at once.
    """
    ran_in_turn = (pl.col("was_start") >= pl.col("was_end").shift()) & (pl.col("call") != pl.col("call").shift())
    breaks_order = (ran_in_turn & (pl.col("start_ns") < pl.col("end_ns").shift() - _CLOCK_SLACK_NS)).any()
    ops = ops.drop_nulls("stream").sort("was_start")
    is_copy = pl.col("lane").is_in([Lane.UPLOAD.value, Lane.DOWNLOAD.value])
    moves = breaks_order.over(*_STREAM, "lane") | (is_copy & breaks_order.over(_STREAM))
    return ops.filter(moves)["track"].unique().sort().to_list()
