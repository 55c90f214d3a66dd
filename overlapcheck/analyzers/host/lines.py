"""Names the lines that the host ran during some stretches of time, as the user would look for them."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Floats, Ints, mask_of, pick
from overlapcheck.analyzers.base.intervals import Intervals
from overlapcheck.analyzers.diagnosis import HostFrame, Location
from overlapcheck.analyzers.host.activity import HostActivity
from overlapcheck.analyzers.host.samples import Samples
from overlapcheck.analyzers.host.stacks import IS_USERS, FrameIds

_MOST_LINES = 5


@dataclass(frozen=True, eq=False)
class Profile:
    """How long each stack was running, during some stretches of time."""

    host: HostActivity
    time_ns: Floats
    """By frame."""

    @staticmethod
    def of(host: HostActivity, parts: Iterable[tuple[Samples, Intervals]]) -> "Profile":
        time_ns = np.zeros(len(host.stacks.frames))
        for samples, during in parts:
            known = samples[samples.frame >= 0]
            time_ns += np.bincount(known.frame, _time_within(host, known, during), len(time_ns))
        return Profile(host, time_ns)

    @property
    def total_ns(self) -> float:
        return float(self.time_ns.sum())

    def share(self, test: pl.Expr) -> float:
        """Of the time, with such a frame on the stack."""
        return float(self.time_ns[self.host.stacks.includes(test)].sum() / max(self.total_ns, 1))

    def share_below_the_user(self, test: pl.Expr) -> float:
        """The same, but not where that frame has called back into the user's code, as an optimizer calls a closure."""
        stacks = self.host.stacks
        below = stacks.innermost(stacks.matches(test)) > stacks.users_frame
        return float(self.time_ns[below].sum() / max(self.total_ns, 1))

    def lines(self) -> tuple[HostFrame, ...]:
        """The lines that took most of the time, the heaviest first."""
        rows = self._by_line().filter(pl.col("time_ns") >= tuning.host.NAMED_LINE_SHARE * self.total_ns)
        return tuple(
            HostFrame(row["file"], row["line"], row["function"], row["time_ns"] / self.total_ns, row["code"])
            for row in rows.head(_MOST_LINES).iter_rows(named=True)
        )

    def location(self) -> Location | None:
        """The user's line behind the heaviest one, with the line of the framework that called it or that it called."""
        heaviest = self._by_line()
        if heaviest.is_empty():
            return None
        stacks, shown = self.host.stacks, int(heaviest["frame"][0])
        users = int(stacks.users_frame[shown])
        place = stacks.frames.select("file", "line", "function", "code").row(users if users >= 0 else shown, named=True)
        in_library = shown if 0 <= users < shown else _calling_framework(self.host, users)
        return Location(**place, library_line=_described(stacks.frames, in_library) if in_library >= 0 else None)

    def _by_line(self) -> pl.DataFrame:
        ran = np.flatnonzero(self.time_ns)
        shown = shown_frames(self.host)[ran]
        rows = self.host.stacks.frames[shown].with_columns(frame=shown, time_ns=self.time_ns[ran])
        lines = rows.sort("time_ns", descending=True).group_by("file", "line", "function", maintain_order=True)
        totals = lines.agg(pl.col("frame", "code").first(), pl.col("time_ns").sum())
        return totals.sort("time_ns", descending=True, maintain_order=True)


def _time_within(host: HostActivity, samples: Samples, during: Intervals) -> Floats:
    """By sample. One that was taken in a collection, whose ends are known exactly, stands for no time outside it."""
    time_ns = during.within(samples.start, samples.end)
    if not len(host.collections):
        return time_ns
    collecting = host.collections.time
    is_of_one = np.isin(samples.frame, host.collections.frame) & (collecting.within(samples.start, samples.end) > 0)
    return np.where(is_of_one, during.shared(collecting).within(samples.start, samples.end), time_ns)


def shown_frames(host: HostActivity) -> FrameIds:
    """By frame: the one to name for its stack.

    That is the user's innermost line. But a line such as `trainer.train()`, which the thread never leaves, says nothing
    about where the time goes, so there it is the framework's own line.
    """
    stacks = host.stacks
    users, framework = stacks.users_frame, stacks.framework_frame
    says_nothing = (users < 0) | pick(mask_of(_never_left(host), len(users)), users, False)
    return np.where(says_nothing & (framework >= 0), framework, users).astype(np.int32)


def function_ids(host: HostActivity) -> Ints:
    """By frame: equal where the frames to name are in one function."""
    keys = host.stacks.frames.select(pl.struct("file", "function").rank("dense")).to_series()
    return pick(keys.cast(pl.Int32).to_numpy(), shown_frames(host))


def _never_left(host: HostActivity) -> FrameIds:
    """The frames that are on a feeding thread's stack throughout the window's steps."""
    calls = host.activity.calls
    in_window = calls.start[calls.instance >= 0]
    if len(host.activity.selection.instances) < tuning.host.LOOP_STEPS:
        return np.empty(0, np.int32)
    frames = []
    for feeder in host.feeders:
        samples = feeder.samples
        frames += host.stacks.shared_by(samples.frame[(samples.start > in_window[0]) & (samples.end < in_window[-1])])
    return np.array(frames, np.int32)


def _calling_framework(host: HostActivity, users: int) -> int:
    """Where a loop that the user's program never leaves calls back into this frame of the user's; else -1."""
    stacks = host.stacks
    never_left = mask_of(_never_left(host), len(stacks.parent)) & stacks.matches(IS_USERS)
    stack = stacks.stack(users)
    loop = next((frame for frame in stack[1:] if never_left[frame]), -1)
    under_loop = next((frame for frame in stack if stacks.users_frame[frame] == loop), -1)
    return int(stacks.framework_frame[under_loop]) if loop >= 0 else -1


def _described(frames: pl.DataFrame, frame: int) -> str:
    row = frames.row(frame, named=True)
    place = f"{row['file']}:{row['line']}" if row["file"] and row["line"] else row["file"]
    return " ".join(filter(None, [place, row["function"]]))
