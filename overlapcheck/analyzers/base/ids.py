"""What an array of indices points at. As in every array here, -1 means "none".

A call and an operation are positions in `Activity.calls` and `Activity.ops`, not rows of the trace's tables. Each has
one or two nodes in the ordering graph. An edge is a position in `Model.edges`.
"""

from typing import TypeAlias

from overlapcheck.analyzers.base.arrays import Ints

CallIds: TypeAlias = Ints
OpIds: TypeAlias = Ints
NodeIds: TypeAlias = Ints
EdgeIds: TypeAlias = Ints
