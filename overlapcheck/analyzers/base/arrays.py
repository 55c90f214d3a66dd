"""Flat arrays, and the grouped look-ups that the model is built from. An index of -1 means "none"."""

from enum import Enum
from typing import Any, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

Ints = NDArray[np.signedinteger[Any]]
Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]
Scalar = TypeVar("Scalar", bound=np.generic)

_LARGEST_TABLE = 1 << 22


def no_indices() -> Ints:
    return np.empty(0, np.int32)


def where(mask: Bools) -> Ints:
    return np.flatnonzero(mask).astype(np.int32)


def code(member: Enum) -> int:
    """The number that stands for `member` in a Polars Enum column, and in arrays taken from one."""
    return list(type(member)).index(member)


def is_any(codes: Ints, *members: Enum | int) -> Bools:
    found = np.zeros(len(codes), np.bool_)
    for member in members:
        found |= codes == (int(member) if isinstance(member, int) else code(member))
    return found


def pick(values: NDArray[Scalar], index: Ints, missing: float = -1) -> NDArray[Scalar]:
    """`values[index]`, with `missing` where the index is -1."""
    if not len(values):
        return np.full(len(index), missing, values.dtype)
    picked = values.take(index) if values.flags.c_contiguous else values[index]
    picked[index < 0] = missing
    return picked


def mask_of(index: Ints, size: int) -> Bools:
    mask = np.zeros(size, np.bool_)
    mask[index[index >= 0]] = True
    return mask


def median_or(values: NDArray[Any], default: float) -> float:
    return float(np.median(values)) if len(values) else default


def dense(*keys: NDArray[Any]) -> Ints:
    """Numbers each distinct combination of the integer keys, from 0."""
    combined, size = np.zeros(len(keys[0]), np.int64), 1
    for key in keys if len(keys[0]) else ():
        low, span = int(key.min()), int(key.max()) - int(key.min()) + 1
        size *= span
        if size > _LARGEST_TABLE:
            return _dense_by_hashing(keys)
        if span > 1:
            combined *= span
            combined += key - np.int64(low) if key.dtype.kind == "i" else (key - key.dtype.type(low)).astype(np.int64)
    present = np.zeros(size, np.bool_)
    present[combined] = True
    return run_ids(present)[combined]


def _dense_by_hashing(keys: tuple[NDArray[Any], ...]) -> Ints:
    rows = pl.DataFrame({str(n): key for n, key in enumerate(keys)})
    distinct = rows.unique(maintain_order=True).with_row_index("id")
    return rows.join(distinct, rows.columns, "left", maintain_order="left")["id"].cast(pl.Int32).to_numpy()


def group_order(group: Ints) -> Ints:
    """The indices that bring each group together and keep the order within it."""
    small = len(group) and -1 <= group.min() <= group.max() <= np.iinfo(np.int16).max  # NumPy radix-sorts 16-bit keys
    return np.argsort(group.astype(np.int16) if small else group, kind="stable").astype(np.int32)


def previous_in_group(group: Ints) -> Ints:
    """For each element, the index of the one before it in its group."""
    if len(group) and group.min() == group.max():
        return np.arange(-1, len(group) - 1, dtype=np.int32)
    order = group_order(group)
    grouped = group[order]
    previous = np.full(len(group), -1, np.int32)
    previous[order[1:]] = np.where(grouped[1:] == grouped[:-1], order[:-1], -1)
    return previous


def inverse(links: Ints, size: int) -> Ints:
    """Turns links around. Where several point at one element, the first wins."""
    back = np.full(size, -1, np.int32)
    linked = where(links >= 0)[::-1]
    back[links[linked]] = linked
    return back


def running_max(values: Ints, group: Ints) -> Ints:
    """The largest value so far within each group."""
    if not len(values):
        return values
    order = group_order(group)
    lift = group[order].astype(np.int64) * (int(values.max()) - int(values.min()) + 1)
    result = np.empty_like(values)
    result[order] = np.maximum.accumulate(values[order] + lift) - lift
    return result


def run_ids(starts: Bools) -> Ints:
    """Numbers the runs that begin where `starts` is set."""
    return np.cumsum(starts, dtype=np.int32) - 1


def changes(*keys: NDArray[Any]) -> Bools:
    """Set at the first element, and wherever a key differs from the one before."""
    changed = np.zeros(len(keys[0]), np.bool_)
    changed[:1] = True
    for key in keys:
        changed[1:] |= key[1:] != key[:-1]
    return changed


def distinct_by(group: Ints, values: Ints, size: int) -> Ints:
    """How many different values each group has."""
    first = (previous_in_group(dense(group, values)) < 0) & (group >= 0)
    return np.bincount(group[first], minlength=size)


def largest_by(group: Ints, values: Floats, size: int) -> Floats:
    largest = np.full(size, -np.inf)
    np.maximum.at(largest, group, values)
    return largest


def views(*arrays: Any) -> list[Any]:
    """Memoryviews index faster than arrays where the compiled loops run uncompiled."""
    return [np.ascontiguousarray(array).data for array in arrays]


class Neighbours:
    """Finds, among some positions in groups, the nearest one before or after a position in the same group."""

    def __init__(self, positions: Ints, groups: Ints) -> None:
        self._keys = np.sort(self._key(positions, groups), kind="stable")

    def before(self, positions: Ints, groups: Ints) -> Ints:
        return self._at(np.searchsorted(self._keys, self._key(positions, groups), "left") - 1, groups)

    def after(self, positions: Ints, groups: Ints) -> Ints:
        return self._at(np.searchsorted(self._keys, self._key(positions, groups), "right"), groups)

    @staticmethod
    def _key(positions: Ints, groups: Ints) -> Ints:
        return (groups.astype(np.int64) << 32) + positions

    def _at(self, index: Ints, groups: Ints) -> Ints:
        keys = pick(self._keys, np.where(index < len(self._keys), index, -1))
        return np.where((keys >= 0) & (keys >> 32 == groups), keys & 0xFFFFFFFF, -1).astype(np.int32)
