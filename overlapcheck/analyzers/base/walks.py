"""Passes over a graph whose edges run from lower to higher nodes and are sorted by source.

`walks.pxd` types this module for Cython; without a compiler it runs as it is.
"""

from collections.abc import MutableSequence, Sequence


def carry_forward(
    source: Sequence[int], target: Sequence[int], own: Sequence[float], seen: MutableSequence[float]
) -> None:
    """Raises `seen` to the largest `own` value before each node. A node with none (NaN) passes on what it saw."""
    for edge in range(len(source)):
        value = own[source[edge]]
        if value != value:
            value = seen[source[edge]]
        if value > seen[target[edge]]:
            seen[target[edge]] = value


def carry_backward(
    source: Sequence[int], target: Sequence[int], own: Sequence[float], seen: MutableSequence[float]
) -> None:
    """Lowers `seen` to the smallest `own` value after each node."""
    for edge in range(len(source) - 1, -1, -1):
        value = own[target[edge]]
        if value != value:
            value = seen[target[edge]]
        if value < seen[source[edge]]:
            seen[source[edge]] = value


def follow(links: Sequence[int], node: int, path: MutableSequence[int]) -> int:
    """Writes the chain of links from `node` into `path`, and returns its length."""
    length = 0
    while node >= 0 and length < len(path):
        path[length] = node
        length += 1
        node = links[node]
    return length
