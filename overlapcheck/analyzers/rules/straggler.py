"""The other ranks of a job wait for one that comes late to its collectives.

A collective starts when its last rank arrives, so one slow rank sets the step of all. The others show the loss as long
communication kernels, and look limited by the network. The late rank can be another in each step, as when each pauses
for garbage collection in its turn. This rule needs the traces of several ranks: see [many ranks](many-ranks.md).

**Fix.** Mend the late rank's own cause, which the finding names with its line. Where it has none, give it the same work
as the others, or check its GPU's clocks, its CPU and its disk. Make pauses that cannot go happen in the same step on
all ranks.

**Prediction.** The job is replayed with the late rank's own fix. Where replay cannot price that, the other ranks no
longer wait for it, as if it were as fast as they are.
"""

from overlapcheck.analyzers.proposals.proposals import Group
from overlapcheck.analyzers.rules._rule import Rule

RULE = Rule(__name__, __doc__, Group.OTHER, across_ranks=True)
