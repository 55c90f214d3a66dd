"""Questions about the tree of sampled stacks. A frame's row stands for the whole stack that ends in it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from overlapcheck.analyzers.base.arrays import Bools, Ints, pick
from overlapcheck.analyzers.host import signatures

FrameIds = Ints
"""Rows of `trace.frames`, with -1 for none."""

IS_USERS = pl.col("library").is_null()


@dataclass(frozen=True, eq=False)
class Stacks:
    frames: pl.DataFrame

    @cached_property
    def parent(self) -> FrameIds:
        return self.frames["parent"].fill_null(-1).to_numpy()

    def matches(self, test: pl.Expr) -> Bools:
        """By frame: the frame itself passes the test."""
        return self.frames.with_columns(passes=test.fill_null(False))["passes"].to_numpy()

    def innermost(self, among: Bools) -> FrameIds:
        """By frame: the innermost of these frames on its stack."""
        found = np.where(among, np.arange(len(among), dtype=np.int32), self.parent)
        while (open_ended := (found >= 0) & ~pick(among, found, False)).any():  # each round doubles the distance
            found[open_ended] = found[found[open_ended]]
        return found

    def includes(self, test: pl.Expr) -> Bools:
        """By frame: some frame on its stack passes the test."""
        return self.innermost(self.matches(test)) >= 0

    def stack(self, frame: int) -> list[int]:
        """From this frame outwards."""
        rows = []
        while frame >= 0:
            rows.append(frame)
            frame = int(self.parent[frame])
        return rows

    def shared_by(self, frames: FrameIds) -> list[int]:
        """The outer frames that all of these stacks have in common, innermost first."""
        distinct = np.unique(frames[frames >= 0])
        if not len(distinct):
            return []
        candidates = self.stack(int(distinct[0]))
        on_first = np.zeros(len(self.parent), np.bool_)
        on_first[candidates] = True
        outermost_fork = int(self.innermost(on_first)[distinct].min())  # a caller's row is before its callees'
        return self.stack(outermost_fork)

    @cached_property
    def users_frame(self) -> FrameIds:
        """By frame: the innermost of the user's own on its stack. A comprehension counts as the line that it is on."""
        file, line = (self.frames[name].rank("dense").fill_null(0).to_numpy() for name in ("file", "line"))
        on_callers_line = (file == pick(file, self.parent, 0)) & (line == pick(line, self.parent, 0)) & (line > 0)
        is_comprehension = self.matches(pl.col("function").str.contains(r"<(genexpr|listcomp|setcomp|dictcomp)>$"))
        return self.innermost(self.matches(IS_USERS) & ~(is_comprehension & on_callers_line))

    @cached_property
    def framework_frame(self) -> FrameIds:
        """By frame: how far the library that the user's line called has got, before it calls anything else.

        Under `trainer.train()` that is the line of the framework's loop. With no user's frame, it is the frame itself.
        """
        library = self.frames["library"].rank("dense").fill_null(0).to_numpy()
        has_line = self.frames["file"].is_not_null().to_numpy()
        user = self.users_frame
        decorates = self.matches(signatures.TORCH_DECORATOR)
        caller = pick(self.innermost(~decorates), self.parent)
        called_by_user = pick(library, caller, 1) == 0
        is_entry = (library != 0) & ~decorates & called_by_user
        entry = self.innermost(is_entry)
        in_called_library = (library == pick(library, entry, 0)) & (entry > user) & has_line
        deepest = self.innermost(in_called_library)
        own = np.arange(len(user), dtype=np.int32)
        return np.where(user < 0, own, np.where(deepest > user, deepest, -1)).astype(np.int32)
