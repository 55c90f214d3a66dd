"""Every loop in a sequence of calls, at every depth. A token that occurs once a pass marks a loop."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Bools, Ints, group_order
from overlapcheck.analyzers.window.sequence import CallSequence

# Limits on the search's cost. Tokens with the same count nearly always mark the same loop.
_MOST_TOKENS_A_COUNT, _MOST_COUNTS, _MOST_MARKS_A_PASS = 4, 60, 12


@dataclass(frozen=True, eq=False)
class Loop:
    """Most of its passes are regular: they have the usual number of calls. The others do more, or other, work."""

    sequence: CallSequence
    bounds: Ints
    """The position at which each pass begins, and the one after the last pass."""
    regular: Bools
    period: int

    @property
    def begin(self) -> int:
        return int(self.bounds[0])

    @property
    def end(self) -> int:
        return int(self.bounds[-1])

    @property
    def typical(self) -> slice:
        """The positions of a regular pass, halfway through the loop."""
        passes = np.flatnonzero(self.regular)
        middle = passes[len(passes) // 2]
        return slice(int(self.bounds[middle]), int(self.bounds[middle + 1]))

    def shares(self, begin: int = 0, end: int | None = None) -> tuple[float, float]:
        """What its regular passes hold of the GPU time and of the calls between two positions."""
        end, busy = len(self.sequence) if end is None else end, self.sequence.busy_before_ns
        busy_ns, calls = np.diff(busy[self.bounds])[self.regular].sum(), np.diff(self.bounds)[self.regular].sum()
        return float(busy_ns / max(busy[end] - busy[begin], 1)), float(calls / (end - begin))

    def fills(self, begin: int = 0, end: int | None = None) -> bool:
        busy_share, call_share = self.shares(begin, end)
        return busy_share >= tuning.window.LOOP_BUSY_SHARE or call_share >= tuning.window.LOOP_CALL_SHARE

    def passes_with(self, wanted: Bools) -> Bools:
        return np.asarray(np.diff(np.r_[0, wanted.cumsum()][self.bounds]) > 0)


def find_loops(sequence: CallSequence) -> list[Loop]:
    """The outermost first. Of those at one depth, the one whose passes end in the widest wait is first."""
    if not len(sequence):
        return []
    submissions = np.r_[np.flatnonzero(~sequence.waits), len(sequence)]
    found: list[tuple[float, Loop]] = []
    for marks in _markers(sequence):
        at_waits = bool(sequence.waits[marks[0]])
        if at_waits:  # a row of waits ends a pass together
            marks = np.unique(submissions[np.searchsorted(submissions, marks)])
        if (loop := _loop(sequence, marks, at_waits)) is not None:
            found.append((len(marks), loop))
        if (stride := _marks_a_pass(marks)) and (loop := _loop(sequence, marks[::stride], at_waits)) is not None:
            found.append((len(marks) / stride + 1, loop))  # after a token that marks the same loop by itself
    return [loop for _, loop in sorted(found, key=lambda pair: pair[0])]


def _markers(sequence: CallSequence) -> Iterator[Ints]:
    """The positions of each token that is worth trying, the rarest first."""
    counts, order = np.bincount(sequence.token), group_order(sequence.token)
    offsets = np.r_[0, counts.cumsum()]
    first = order[offsets[:-1]]
    tokens = np.lexsort((~sequence.waits[first], ~sequence.waits_for_device[first], counts))
    tried: Counter[int] = Counter()
    for token in tokens[counts[tokens] >= tuning.window.FEWEST_STEPS]:
        tried[counts[token]] += 1
        if len(tried) > _MOST_COUNTS:
            return
        if tried[counts[token]] <= _MOST_TOKENS_A_COUNT:
            yield order[offsets[token] : offsets[token + 1]]


def _regular(marks: Ints) -> tuple[Bools, int]:
    lengths = np.diff(marks)
    period = int(np.median(lengths)) if len(lengths) else 0
    return np.abs(lengths - period) <= tuning.window.PASS_LENGTH_SHARE * period, period


def _marks_a_pass(marks: Ints) -> int | None:
    """For a token that occurs a few times in each pass, at uneven distances: how many times."""
    for stride in range(1, min(_MOST_MARKS_A_PASS, len(marks) // tuning.window.FEWEST_STEPS) + 1):
        lengths, (regular, _) = np.diff(marks[::stride]), _regular(marks[::stride])
        passes = np.flatnonzero(regular)
        spanned = lengths[passes[0] : passes[-1] + 1].sum() if len(passes) else 0
        if min(regular.mean(), lengths[regular].sum() / max(spanned, 1)) >= tuning.window.LOOP_CALL_SHARE:
            return stride if stride > 1 else None
    return None


def _loop(sequence: CallSequence, marks: Ints, at_waits: bool) -> Loop | None:
    regular, period = _regular(marks)
    if not regular.any():
        return None
    tokens = sequence.token
    if not at_waits:
        marks = marks - _phase(tokens, int(marks[np.argmax(regular)]), period)
    marks = _with_outer_passes(tokens, marks[marks >= 0], period)
    regular, period = _regular(marks)
    passes, lengths = np.flatnonzero(regular), np.diff(marks)
    if len(passes) < tuning.window.FEWEST_STEPS:
        return None
    # Passes of roughly the same length continue the loop. The first few are left to start-up.
    unlike = np.flatnonzero((2 * lengths <= period) | (lengths >= 2 * period))
    first = min(passes[0], unlike[unlike < passes[0]].max(initial=-1) + 1 + tuning.window.MOST_COLD_STEPS)
    after = unlike[unlike > passes[-1]].min(initial=len(lengths))
    # Extra work makes a pass longer. Short passes mean that the token occurs more than once in a true one.
    short = 2 * lengths[first:after] <= period
    if regular[first:after].mean() <= 0.5 or short.mean() > tuning.window.PASS_LENGTH_SHARE:
        return None
    return Loop(sequence, marks[first : after + 1], regular[first:after], period)


def _phase(tokens: Ints, mark: int, period: int) -> int:
    """How far before `mark` the repetition begins."""
    before = mark - 1 - np.arange(min(mark, period - 1))
    differs = tokens[before] != tokens[np.minimum(before + period, len(tokens) - 1)]
    return int(np.argmax(np.r_[differs, True]))


def _with_outer_passes(tokens: Ints, marks: Ints, period: int) -> Ints:
    """Adds the passes before the first mark and after the last, where they equal their neighbours."""
    first, last = int(marks[0]), int(marks[-1])
    if first >= period and np.array_equal(tokens[first - period : first], tokens[first : first + period]):
        marks = np.r_[first - period, marks]
    if last >= period and np.array_equal(tokens[last : last + period], tokens[last - period : last]):
        marks = np.r_[marks, last + period]
    return marks
