"""Finds the steps among a trace's ranges: those that the user names, that the recorder saw, or that hold the work."""

import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Bools, pick
from overlapcheck.analyzers.window.selection import SPAN, Selection, unlinked
from overlapcheck.analyzers.window.work import Load, Work
from overlapcheck.errors import OverlapcheckError
from overlapcheck.trace.kinds import Lack
from overlapcheck.trace.model import Trace

_COUNTER = r"[\s#:=_\-/(\[]*\d+[)\]]?"
_PREPARATION = (
    r"(^|[^A-Za-z])(?i:warm(up|ing)?|autotun(e|ing))([^a-z]|$)|[a-z](Warm(up)?|Autotun(e|ing))([^a-z]|$)|^XlaCompile:"
)
_OPERATOR = r"^aten::|op_id = "
_OPTIMIZER = "Optimizer.step#"
_FRAMEWORK_STEP = re.compile(r"ProfilerStep(#|$)|execute(_\d+)?_context|step\[")  # PyTorch, vLLM, SGLang
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_LOOP_WORDS = {"step", "iter", "iteration"}
_STEP_WORDS = {*_LOOP_WORDS, "batch", "forward", "decode", "prefill", "infer", "inference"}
_MOST_WEIGHED = 40
_MOST_SUGGESTED, _MOST_COMPARED = 6, 500


@dataclass(frozen=True, eq=False)
class Mark:
    """All ranges of one name, counters apart."""

    selection: Selection
    load: Load
    share: float
    by_library: bool

    @property
    def name(self) -> str:
        return self.selection.range or ""

    @property
    def _words(self) -> set[str]:
        return {word.lower() for word in _WORD.findall(self.name)}

    @property
    def by_framework(self) -> bool:
        """A framework's own annotation of one step."""
        return bool(_FRAMEWORK_STEP.match(self.name))

    @property
    def named_as_step(self) -> bool:
        return self.by_framework or bool(self._words & _STEP_WORDS and not self.by_library)

    @property
    def named_as_loop_step(self) -> bool:
        """Unlike "forward", which each of a model's layers can be called."""
        return bool(self._words & _LOOP_WORDS) and self.selection.repeats >= tuning.window.FEWEST_STEPS

    @property
    def is_epoch(self) -> bool:
        return "epoch" in self._words and not self.named_as_step

    @property
    def extent(self) -> tuple[int, int]:
        """Its time on the host or the GPU, whichever is more, and then on the host. An outer range has more."""
        host_ns = int((self.selection.end_ns - self.selection.start_ns).sum())
        return max(host_ns, int(self.load.busy_ns.sum())), host_ns


class Ranges:
    def __init__(self, trace: Trace) -> None:
        name, domain = pl.col("name").cast(pl.String), pl.col("domain").cast(pl.String)
        # "ProfilerStep#12" and "ProfilerStep#13" share a stem, and so repeat.
        stem = name.str.replace_all(_COUNTER, "")
        self._all = trace.ranges.with_columns(name, domain, stem=stem).drop_nulls("name")
        self._lack = trace.info.lacks.get(Lack.RANGES)

    def preparation(self) -> Selection | None:
        """The ranges that say that they warm up, compile or autotune."""
        found = self._all.filter(pl.col("name").str.contains(_PREPARATION))
        return replace(_selection(found, across_threads=True), range=None) if len(found) else None

    def observed(self, domain: str) -> list[Selection]:
        """The steps that the recorder saw, by kind. A mark with no length is the end of a step."""
        kinds = []
        for (name,), found in self._all.filter(domain=domain).partition_by("name", as_dict=True).items():
            steps = _selection(found)
            steps = _from_end_to_end(steps) if (steps.start_ns == steps.end_ns).all() else steps
            kinds += [replace(steps, range=None, name=str(name), deliberate=False)] if len(steps) else []
        return kinds

    def optimizer_steps(self) -> Selection | None:
        """PyTorch annotates each optimizer's `step`. Of several optimizers, the one that steps last ends a step."""
        found = self._all.filter(pl.col("name").str.starts_with(_OPTIMIZER))
        if found.is_empty():
            return None
        steps = _from_end_to_end(_selection(found.filter(name=found.sort("end_ns")["name"][-1])))
        return replace(steps, range=None, name="optimizer step", deliberate=False) if len(steps) else None

    def matching(self, pattern: str) -> list[Selection]:
        """The ranges of this name, or of this name but for counters, or whose names match it, by kind."""
        for reading in _readings(pattern):
            try:
                found = self._all.filter(reading)
            except pl.exceptions.ComputeError:  # not a regular expression
                continue
            if len(found):
                outermost = found.join(_selection(found).instances, SPAN[:1] + SPAN[2:], "semi")
                kinds = _kinds(outermost)
                return [replace(kinds[0], range=pattern, name=f'range "{pattern}"')] if len(kinds) == 1 else kinds
        names = self._all["name"].value_counts(sort=True)["name"].head(_MOST_COMPARED).to_list()
        shown = list(dict.fromkeys(difflib.get_close_matches(pattern, names) + names))[:_MOST_SUGGESTED]
        known = "Its ranges include " + ", ".join(f'"{name[:60]}"' for name in shown) + "."
        raise OverlapcheckError(
            f'The trace has no range named "{pattern}". {known if shown else self._lack or "It has none."} '
            "Correct the name, use * for a part that varies, or leave it out: "
            "it comes from --range, or else from pyproject.toml."
        )

    def marks(self, work: Work) -> list[Mark]:
        """The ranges that submit most work, of those that could be steps."""
        ours = pl.col("domain").str.starts_with("overlapcheck").fill_null(False)
        ranges = self._all.filter(~ours, ~pl.col("name").str.contains(f"{_PREPARATION}|{_OPERATOR}"))
        times, busy = work.table["start_ns"].to_numpy(), np.r_[0, work.table["busy_ns"].to_numpy().cumsum()]
        first = np.searchsorted(times, ranges["start_ns"].to_numpy(), "left")
        last = np.searchsorted(times, ranges["end_ns"].to_numpy(), "right")
        rough = ranges.select("stem", inside=busy[last] - busy[first]).group_by("stem").sum()
        stems = rough.filter(pl.col("inside") > 0).sort("inside", "stem")["stem"].tail(_MOST_WEIGHED)
        found = []
        for members in ranges.filter(pl.col("stem").is_in(stems.implode())).partition_by("stem"):
            for kind in _kinds(members):
                found.append(Mark(kind, work.load(kind), work.share(kind), members["domain"][0] is not None))
        return sorted(found, key=lambda mark: (-mark.share, mark.name))


def _readings(pattern: str) -> Iterator[pl.Expr]:
    name = pl.col("name")
    yield name == pattern
    yield pl.col("stem") == pattern
    if set(pattern) & set("*?"):
        glob = "".join({"*": ".*", "?": "."}.get(character, f"\\x{{{ord(character):x}}}") for character in pattern)
        yield name.str.contains(f"(?s)^{glob}$")
    if set(pattern) & set("*?+|^$[(\\"):
        yield name.str.contains(pattern)


def _kinds(ranges: pl.DataFrame) -> list[Selection]:
    """Splits ranges by stem, and a server's by which part of the batch is empty: vLLM only decodes in "context_0"."""
    kinds: list[Selection] = []
    for members in ranges.partition_by("stem"):
        if _FRAMEWORK_STEP.match(members["name"][0]) and not members["name"][0].startswith("ProfilerStep"):
            shapes = members.with_columns(stem=pl.col("name").str.replace_all(r"[1-9]\d*", "*"))
            kinds += map(_selection, shapes.partition_by("stem"))
        else:
            kinds.append(_selection(members))
    return kinds


def _selection(ranges: pl.DataFrame, across_threads: bool = False) -> Selection:
    """The outermost of these ranges. Threads that are in them at the same time are tracks of their own."""
    name = ranges["name"][0] if ranges["name"].n_unique() == 1 else ranges["stem"][0]
    ranges = ranges.filter("closed") if ranges["closed"].any() else ranges
    spans = ranges.select(SPAN).with_columns(pl.col("tid").fill_null(0)).sort("start_ns", -pl.col("end_ns"))
    reached = pl.col("end_ns").cum_max().shift()
    if across_threads:
        spans = spans.filter((pl.col("end_ns") > reached.over("pid")).fill_null(True))
    else:
        spans = spans.filter((pl.col("start_ns") >= reached.over("pid", "tid")).fill_null(True))
    side_by_side = not across_threads and spans.select((pl.col("start_ns") < reached.over("pid")).any()).item()
    return Selection(name, f'range "{name}"', unlinked(spans), ("pid", "tid") if side_by_side else ("pid",))


def _from_end_to_end(marks: Selection) -> Selection:
    instances = marks.instances.with_columns(start_ns=marks.on_track(pl.col("end_ns").shift()) + 1)
    return replace(marks, instances=unlinked(instances.filter(pl.col("start_ns") <= pl.col("end_ns"))))


def repeating(marks: Sequence[Mark], work: Work) -> Mark | None:
    """The outermost repeating range that, with the ranges beside it, submits the work of the program."""
    shares = {mark: _share_with_neighbours(mark, marks) for mark in marks if mark.selection.repeats > 1}
    enough = [mark for mark, share in shares.items() if share >= 0.5]
    if enough:
        best = max(shares[mark] for mark in enough)
        enough = [mark for mark in enough if shares[mark] >= tuning.window.NEAR_BEST_SHARE * best]
    else:  # start-up may have outweighed the steps
        enough = [mark for mark in shares if not mark.by_library and _holds_the_rest(mark, work)]

    def preference(mark: Mark) -> tuple[bool, bool, tuple[int, int]]:
        return not mark.is_epoch, mark.selection.repeats >= tuning.window.FEWEST_STEPS, mark.extent

    return max(enough, key=preference, default=None)


def _share_with_neighbours(mark: Mark, marks: Sequence[Mark]) -> float:
    if mark.by_library or mark.share < tuning.window.LEAST_KIND_SHARE:
        return mark.share
    return mark.share + sum(other.share for other in neighbours([mark.selection], marks) if other.selection.repeats > 1)


def _holds_the_rest(mark: Mark, work: Work) -> bool:
    steps = mark.selection
    return steps.repeats >= tuning.window.FEWEST_STEPS and work.between(int(steps.start_ns[0])).share(steps) >= 0.5


def single(marks: Sequence[Mark]) -> Mark | None:
    """A range that occurs once: a framework's step, or else the shortest that submits nearly as much as any."""
    once = [mark for mark in marks if mark.selection.repeats == 1 and mark.share >= 0.5]
    near_best = [mark for mark in once if mark.share >= tuning.window.NEAR_BEST_SHARE * once[0].share]
    by_framework = [mark for mark in once if mark.by_framework]
    return min(by_framework or near_best, key=lambda mark: mark.extent, default=None)


def neighbours(chosen: Sequence[Selection], marks: Sequence[Mark]) -> list[Mark]:
    """The outermost of the user's ranges that lie wholly outside the chosen ones."""
    found: list[Mark] = []
    for mark in sorted(marks, key=lambda mark: mark.extent, reverse=True):
        taken = [*chosen, *(other.selection for other in found)]
        if not mark.by_library and not any(_overlapping(mark.selection, other).any() for other in taken):
            found.append(mark)
    return found


def _overlapping(these: Selection, those: Selection) -> Bools:
    """By instance of `these`: whether one of `those` is open in its process meanwhile."""
    found = np.zeros(len(these), np.bool_)
    pids, their_pids = these.instances["pid"].to_numpy(), those.instances["pid"].to_numpy()
    for pid in np.unique(pids):
        mine, theirs = pids == pid, their_pids == pid
        begun = np.searchsorted(those.start_ns[theirs], these.end_ns[mine], "left") - 1
        reached = pick(np.maximum.accumulate(those.end_ns[theirs]), begun, np.iinfo(np.int64).min)
        found[mine] = reached > these.start_ns[mine]
    return found
