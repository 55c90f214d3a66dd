"""Finds the Python frame and the operator that each CUDA call was made in."""

import re
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import NamedTuple, TypeVar

import polars as pl

from overlapcheck.trace.schema import SITES
from overlapcheck.tracer.source.frames import is_users_file

_State = TypeVar("_State", bound=Hashable)
_THREAD = ["pid", "tid"]
FRAME = re.compile(r"(.{1,1000})\((\d{1,9})\): (.*)")
_BUILT_IN = re.compile(r"<built-in (?:method|function) (\w+)(?: of (Tensor) object)?")
_BACKWARD = "autograd::engine::evaluate_function: "


class _Frame(NamedTuple):
    file: str | None = None
    line: int | None = None
    function: str | None = None
    library_frame: str | None = None


class _Operator(NamedTuple):
    name: str | None = None
    stack: str | None = None


def place_calls(
    calls: pl.DataFrame, frames: pl.DataFrame, operators: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns `calls` with their sites, and the sites."""
    in_frame = fold_spans(calls, frames.with_columns(stack=None), _Frame(), _enter_frame)
    in_operator = fold_spans(calls, _outside_aten(operators), _Operator(), _enter_operator)
    _lend_frames_to_backward_threads(calls, frames, in_frame)
    numbers: dict[tuple[_Frame, _Operator], int] = {}
    sites = [numbers.setdefault(place, len(numbers)) for place in zip(in_frame, in_operator, strict=True)]
    rows = [(*(_from_stack(operator.stack) if operator.stack else frame), operator.name) for frame, operator in numbers]
    schema = {name: SITES[name] for name in (*_Frame._fields, "operator")}
    # Operators with different stacks can come to one site.
    distinct = {row: index for index, row in enumerate(dict.fromkeys(row for row in rows if any(row)))}
    site = pl.Series([distinct.get(row) for row in rows], dtype=pl.Int32).gather(pl.Series(sites, dtype=pl.UInt32))
    return calls.with_columns(site=site), pl.DataFrame(list(distinct), schema, orient="row")


def _outside_aten(operators: pl.DataFrame) -> pl.DataFrame:
    """Most operators lie inside an ATen one, where they name no call, and folding them costs seconds."""
    names = operators["name"].unique()
    is_aten = pl.col("name").is_in(names.filter(names.cast(pl.String).str.starts_with("aten::")).implode())
    aten_until_ns = pl.when(is_aten).then("end_ns").cum_max().forward_fill().shift().over(_THREAD)
    return operators.sort("start_ns", maintain_order=True).filter((pl.col("end_ns") >= aten_until_ns).fill_null(True))


def fold_spans(
    calls: pl.DataFrame, spans: pl.DataFrame, outside: _State, enter: Callable[[_State, str, str | None], _State]
) -> list[_State]:
    """Folds `enter` over the spans around each call, from the outermost in."""
    states = [outside] * calls.height
    if spans.is_empty() or calls.is_empty():
        return states
    # The middle of a call lies inside its callers even when times are rounded to microseconds.
    middle = pl.col("start_ns") + (pl.col("end_ns") - pl.col("start_ns")) // 2
    points = calls.select(*_THREAD, start_ns=middle, row=pl.row_index()).drop_nulls().sort("start_ns")
    following = points.select(*_THREAD, "start_ns", next_call="start_ns")
    around = (
        spans.sort("start_ns")
        .join_asof(following, on="start_ns", by=_THREAD, strategy="forward", check_sortedness=False)
        .filter(pl.col("next_call") <= pl.col("end_ns"))
    )
    merged = pl.concat([around, points], how="diagonal").sort(
        *_THREAD, "start_ns", "end_ns", descending=[False, False, False, True], nulls_last=True, maintain_order=True
    )
    enter = lru_cache(maxsize=1 << 16)(enter)
    for thread in merged.select(*_THREAD, "start_ns", "end_ns", "name", "stack", "row").partition_by(_THREAD):
        entered: list[tuple[int, _State]] = []
        for start, end, name, stack, row in thread.drop(_THREAD).iter_rows():
            while entered and (entered[-1][0] < start or (row is None and entered[-1][0] == start)):
                entered.pop()
            state = entered[-1][1] if entered else outside
            if row is None:
                entered.append((end, enter(state, name, stack)))
            else:
                states[row] = state
    return states


def _enter_frame(outer: _Frame, name: str, _stack: str | None = None) -> _Frame:
    """A frame's line is where its function starts. For a module it is only where profiling began."""
    parts = FRAME.fullmatch(name)
    if parts and is_users_file(parts[1]):
        return _Frame(parts[1], None if parts[3] == "<module>" else int(parts[2]), parts[3])
    if outer.library_frame:
        return outer
    if built_in := _BUILT_IN.match(name):
        name = ".".join(filter(None, [built_in[2], built_in[1]]))
    return outer._replace(library_frame=parts[3] if parts else name)


def _enter_operator(outer: _Operator, name: str, stack: str | None) -> _Operator:
    """The outermost ATen operator is the one the user wrote: `aten::item`, not `aten::_local_scalar_dense`."""
    if outer.name and outer.name.startswith("aten::"):
        return outer
    return _Operator(name.removeprefix(_BACKWARD), stack or outer.stack)


def _from_stack(stack: str) -> _Frame:
    """Traces from 2021 give each operator its stack, innermost frame first, with the lines that were running."""
    library_frame = None
    for name in stack.split(";"):
        if parts := FRAME.fullmatch(name):
            if is_users_file(parts[1]):
                return _Frame(parts[1], int(parts[2]), parts[3], library_frame)
            library_frame = parts[3]
    return _Frame()


def _lend_frames_to_backward_threads(calls: pl.DataFrame, frames: pl.DataFrame, in_frame: list[_Frame]) -> None:
    """The autograd engine launches from a thread with no Python stack, while the caller waits in `run_backward`."""
    names = [name for name in frames["name"].unique() if name.startswith("<built-in method run_backward")]
    if not names:
        return
    waits = frames.filter(pl.col("name").is_in(names)).sort("start_ns")
    callers = fold_spans(waits, frames.with_columns(stack=None), _Frame(), _enter_frame)
    spans = waits.select("pid", "start_ns", until="end_ns", wait=pl.row_index())
    during = (
        calls.select("pid", "start_ns", row=pl.row_index())
        .sort("start_ns")
        .join_asof(spans, on="start_ns", by="pid", check_sortedness=False)
        .filter(pl.col("start_ns") < pl.col("until"))
    )
    for row, wait in during.select("row", "wait").iter_rows():
        if in_frame[row].file is None:
            in_frame[row] = callers[wait]
