"""The record in which a rule declares its hooks and traits. Other modules ask this record, never a rule's name."""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from enum import Enum, auto
from inspect import cleandoc

from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.proposals.proposals import Group, Proposal
from overlapcheck.analyzers.races.judgement import Races
from overlapcheck.analyzers.window.windows import Selection
from overlapcheck.trace.model import Trace


class Lifts(Enum):
    """The order that a rule's fix takes away. A race pass reviews the fix against the data that this order protects."""

    NOTHING = auto()
    """Following the fix keeps every ordering that the program's data relies on."""
    HOST_WAITS = auto()
    """The waits in `Proposal.calls`."""
    STREAM_ORDER = auto()
    """The order among `Proposal.ops`, which move to several streams."""
    DEFAULT_STREAM_BARRIER = auto()
    """The legacy stream's barrier around the work of `Proposal.calls`."""


@dataclass(frozen=True, eq=False)
class Rule:
    """Each hook yields a `Proposal` for every place that shows the problem."""

    module: str
    """The module's `__name__`, which names the rule."""
    docstring: str | None
    """The module's `__doc__`, which is the rule's page."""
    group: Group
    _: KW_ONLY
    propose: Callable[[Model], Iterable[Proposal]] | None = None
    """The hook for what the timing model shows."""
    lifts: Lifts | None = None
    """Required with `propose`, so that no rule skips the race review by oversight."""
    inspect: Callable[[Trace, Selection | None], Iterable[Proposal]] | None = None
    """The hook for what needs no timing. The selection is None if the GPU did nothing."""
    check: Callable[[Races], Iterable[Proposal]] | None = None
    """The hook for what a race pass shows."""
    guesses_races: bool = False
    """`propose` only suspects what `check` sees, so it gives way to a race pass."""
    steady_notes_in: Callable[[Trace], bool] | None = None
    """Set where its notes do not come and go with the noise, so `diff` compares them: whether a trace can show them."""
    explains_slowdown: bool = False
    """Even a note of this rule can be why one point of a sweep is slower than another."""
    expects_like_steps: bool = False
    """It reports that steps differ, which says nothing where they are meant to."""
    part_of: "Rule | None" = None
    """A more general rule, whose ignoring ignores this one too."""
    seen_on_host: bool = False
    """Its cause was seen in the host's stacks. It is named even where another fix would hide it."""
    last_resort: bool = False
    """Its fix is much work, and frees so much of the host's time that it hides other faults. Those stay in the plan."""
    across_ranks: bool = False
    """Only a whole job shows how much it costs. There, its `Role.OPTION` becomes a fix, and it needs no hook."""

    def __post_init__(self) -> None:
        if not (self.propose or self.inspect or self.check or self.across_ranks):
            raise TypeError(f"{self.module} needs a hook: propose, inspect or check")
        if self.propose and self.lifts is None:
            raise TypeError(f"{self.module} must say in `lifts` what order its fix takes away")

    @property
    def name(self) -> str:
        return self.module.rpartition(".")[2].replace("_", "-")

    @property
    def ignored_as(self) -> tuple[str, ...]:
        return (self.name, *self.part_of.ignored_as) if self.part_of else (self.name,)

    @property
    def page(self) -> str:
        """Markdown."""
        return cleandoc(self.docstring or "")

    @property
    def summary(self) -> str:
        return self.page.partition("\n")[0]
