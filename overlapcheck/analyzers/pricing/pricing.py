"""Prices the rules' edits by replay, and decides which are worth a warning.

Fixes interact, so a fix's saving is the mean step with all other fixes minus that with all of them.
"""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import combinations

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.model.links import Outlook
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.places import locations
from overlapcheck.analyzers.model.steps import Steps
from overlapcheck.analyzers.proposals.proposals import Group, Proposal
from overlapcheck.analyzers.replay.recorder import RecorderCost
from overlapcheck.analyzers.replay.replay import Edit, Schedule, replay
from overlapcheck.analyzers.rules import Rule
from overlapcheck.trace.kinds import OpKind

_LARGE_MODEL = 100_000


@dataclass(frozen=True)
class Fix:
    """One finding's proposals: the first words it, and the rest are further places of the same rule."""

    rule: Rule
    proposals: tuple[Proposal, ...]

    @property
    def lead(self) -> Proposal:
        return self.proposals[0]


class Pricer:
    """Replays sets of fixes, each set once. Where the profiler's `cost` is given, every replay leaves it out."""

    def __init__(self, model: Model, cost: RecorderCost | None = None) -> None:
        self.model, self.cost = model, cost
        self._baseline = [cost.edit] if cost and cost.edit else []
        self._recorded = Pricer(model) if self._baseline else None
        self._times: dict[tuple[frozenset[Proposal], Outlook], Steps] = {}
        self._edits: dict[Proposal, Edit] = {}

    @property
    def as_recorded(self) -> "Pricer":
        """Prices on the trace's own clock."""
        return self._recorded or self

    @property
    def unedited_ns(self) -> float:
        """The measured mean step, less the difference of two replays, in which what the replay misses cancels."""
        return self.model.recorded_steps.mean_ns - max(self.as_recorded.time_ns([]) - self.time_ns([]), 0)

    def edits(self, fixes: Iterable[Fix], outlook: Outlook = Outlook.EXPECTED) -> list[Edit]:
        proposals = [proposal for fix in fixes for proposal in fix.proposals]
        if outlook != Outlook.EXPECTED:
            return [proposal.edit_at(outlook) for proposal in proposals]
        self._edits.update({new: new.edit_at(outlook) for new in proposals if new not in self._edits})
        return [self._edits[proposal] for proposal in proposals]

    def replay(self, edits: Sequence[Edit], outlook: Outlook) -> Schedule:
        return replay(self.model, [*self._baseline, *edits], outlook)

    def schedule(self, fixes: Sequence[Fix], outlook: Outlook = Outlook.EXPECTED) -> Schedule:
        schedule = self.replay(self.edits(fixes, outlook), outlook)
        self._times[self._key(fixes, outlook)] = self.model.steps(schedule.start, schedule.end)
        return schedule

    def time_ns(self, fixes: Sequence[Fix], outlook: Outlook = Outlook.EXPECTED) -> float:
        """The mean step, with slow steps and the time between steps."""
        return self.steps(fixes, outlook).mean_ns

    def steps(self, fixes: Sequence[Fix], outlook: Outlook = Outlook.EXPECTED) -> Steps:
        if not self._in_doubt(fixes):
            outlook = Outlook.EXPECTED
        if self._key(fixes, outlook) not in self._times:
            self.schedule(fixes, outlook)
        return self._times[self._key(fixes, outlook)]

    def prepare(self, sets: Iterable[Sequence[Fix]], outlooks: Sequence[Outlook] = (Outlook.EXPECTED,)) -> None:
        """Replays, two at a time, sets whose times are about to be asked for. That only makes the asking faster."""
        wanted = [(fixes, outlook) for fixes in sets for outlook in outlooks]
        for fixes, _ in wanted:
            self.edits(fixes)
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda job: self.time_ns(*job), wanted))

    def saving_ns(self, fix: Fix, others: Sequence[Fix], outlook: Outlook = Outlook.EXPECTED) -> float:
        others = [other for other in others if other != fix]
        return self.time_ns(others, outlook) - self.time_ns([*others, fix], outlook)

    def _in_doubt(self, fixes: Sequence[Fix]) -> bool:
        """Whether the outlook changes anything: an edit's own assumption, or the speed of duplex copies."""
        edits_vary = any(callable(proposal.edit) for fix in fixes for proposal in fix.proposals)
        return edits_vary or (bool(fixes) and self.model.copies_both_ways)

    @staticmethod
    def _key(fixes: Iterable[Fix], outlook: Outlook) -> tuple[frozenset[Proposal], Outlook]:
        return frozenset(proposal for fix in fixes for proposal in fix.proposals), outlook


def throttled(pricer: Pricer, fixes: Sequence[Fix]) -> Steps | None:
    """The worst times if the fixes leave large kernels no rest, so that the power limit may lower the GPU's clock."""
    model = pricer.model
    heavy = model.ops_in_window(model.activity.ops_of(OpKind.KERNEL, OpKind.GRAPH) & (model.engines.share >= 1))
    busy_ns = model.engines.work[heavy].sum() / model.instances
    before, after = (busy_ns / max(pricer.time_ns(made), 1) for made in ([], fixes))
    if after < max(tuning.pricing.RESTLESS_GPU_SHARE, before + tuning.pricing.LOST_REST_SHARE):
        return None
    edits = [
        *pricer.edits(fixes, Outlook.WORST),
        Edit(scale=((model.nodes.of_op[heavy], tuning.pricing.THROTTLED_RATIO),)),
    ]
    schedule = pricer.replay(edits, Outlook.WORST)
    return model.steps(schedule.start, schedule.end)


def choose_warnings(pricer: Pricer, by_rule: Sequence[Fix], window_ns: float) -> tuple[list[Fix], list[Fix]]:
    """Splits the rules' fixes into warnings, one for each place that earns it, and the rest."""
    worthy = _prune(pricer, by_rule, [], tuning.pricing.WARNING_SHARE * window_ns)
    worthy = _with_hidden_faults(pricer, by_rule, worthy, tuning.pricing.WARNING_SHARE * window_ns)
    if pricer.time_ns([]) - pricer.time_ns(worthy) < tuning.pricing.WARNING_SHARE * window_ns:
        worthy = []  # each only makes up for what another costs
    # Once a large fix is in, what was small beside the recording can be a large part of what remains.
    remaining_ns = pricer.time_ns(worthy)
    if tuning.pricing.REMAINDER_SHARE * remaining_ns < tuning.pricing.WARNING_SHARE * window_ns and all(
        map(_unblocks, worthy)
    ):
        rest = [fix for fix in by_rule if fix not in worthy and _unblocks(fix)]
        worthy += _prune(pricer, rest, worthy, tuning.pricing.REMAINDER_SHARE * remaining_ns)
    warnings = list(worthy)
    for fix in worthy:
        if len(fix.proposals) > 1:
            warnings.remove(fix)
            warnings += split_by_place(pricer, fix, warnings, window_ns)
    return warnings, [fix for fix in by_rule if fix not in worthy]


def _with_hidden_faults(pricer: Pricer, by_rule: Sequence[Fix], worthy: list[Fix], least_ns: float) -> list[Fix]:
    """Brings back the fixes that only a last resort makes needless. That must then earn its place beside them."""
    easy = _without_last_resort(worthy)
    dropped = [fix for fix in _without_last_resort(by_rule) if fix not in worthy]
    if easy == worthy or not dropped or pricer.time_ns(easy) - pricer.time_ns([*easy, *dropped]) < least_ns:
        return worthy
    easy = _prune(pricer, _without_last_resort(by_rule), [], least_ns)
    return easy + _prune(pricer, [fix for fix in worthy if fix not in easy], easy, least_ns)


def _without_last_resort(fixes: Sequence[Fix]) -> list[Fix]:
    return [fix for fix in fixes if not fix.rule.last_resort]


def is_hidden(pricer: Pricer, fix: Fix, warnings: Sequence[Fix]) -> bool:
    """A last resort among the warnings hides what this fix wins."""
    saving_ns = pricer.saving_ns(fix, warnings)
    may_be_hidden = saving_ns < tuning.pricing.WARNING_SHARE * pricer.unedited_ns and not fix.rule.last_resort
    return may_be_hidden and pricer.saving_ns(fix, _without_last_resort(warnings)) > saving_ns


def priced_beside(pricer: Pricer, fix: Fix, warnings: Sequence[Fix]) -> Sequence[Fix]:
    return _without_last_resort(warnings) if is_hidden(pricer, fix, warnings) else warnings


def _unblocks(fix: Fix) -> bool:
    """It only lets the same work overlap. Merging or capturing work leaves too rough a remainder to judge others by."""
    return fix.rule.group in (Group.PINNED, Group.EARLY_SYNCS, Group.SERIALIZATION)


def split_by_place(pricer: Pricer, fix: Fix, others: Sequence[Fix], window_ns: float) -> list[Fix]:
    """Drops the places that add nothing. Those too small for a warning of their own join the largest."""
    by_line: dict[object, list[Proposal]] = {}
    for proposal in fix.proposals:
        found = [proposal.location] if proposal.location else locations(pricer.model, proposal.calls)
        line = next(((str(place), place.library_line) for place in found if place.line), proposal)
        by_line.setdefault((line, proposal.remedy.change), []).append(proposal)
    places = [
        Fix(fix.rule, tuple(sorted(alike, key=lambda p: -_held_ns(pricer.model, p)))) for alike in by_line.values()
    ]
    places = _prune(pricer, places, others, tuning.pricing.NOTE_SHARE * window_ns / len(places)) or places
    savings = {place: pricer.saving_ns(place, [*others, *places]) for place in places}
    first, *rest = sorted(places, key=lambda place: -savings[place])
    small = [place for place in rest if savings[place] < tuning.pricing.WARNING_SHARE * window_ns]
    merged = Fix(fix.rule, tuple(proposal for place in (first, *small) for proposal in place.proposals))
    return [merged, *(place for place in rest if place not in small)]


def _held_ns(model: Model, proposal: Proposal) -> float:
    return float((model.calls.end[proposal.calls] - model.calls.start[proposal.calls]).sum())


def _prune(pricer: Pricer, candidates: Sequence[Fix], others: Sequence[Fix], least_ns: float) -> list[Fix]:
    """Removes fixes until each one left saves enough. Of two that do the same job, the later in the playbook goes."""
    kept = list(candidates)
    while kept:
        with_all = pricer.time_ns([*others, *kept])
        idle = _needless(pricer, kept, others, with_all + least_ns)
        if idle:
            kept = [fix for fix in kept if fix not in idle]
            continue
        pricer.prepare([*others, *(other for other in kept if other != fix)] for fix in kept)
        savings = {fix: pricer.saving_ns(fix, [*others, *kept]) for fix in kept}
        strong = [fix for fix in kept if savings[fix] >= least_ns]
        if len(strong) == len(kept):
            break
        if pricer.time_ns([*others, *strong]) - with_all < least_ns:
            kept = strong
        else:
            kept.remove(min(reversed(kept), key=lambda fix: round(savings[fix] / least_ns, 1)))
    return kept


def _needless(pricer: Pricer, fixes: Sequence[Fix], others: Sequence[Fix], limit_ns: float) -> Sequence[Fix]:
    """On a large model, half of the fixes, if the time stays within the limit without them. That spares replays."""
    if len(fixes) // 2 > 1 and len(pricer.model.nodes) > _LARGE_MODEL:
        half = len(fixes) // 2
        for without, rest in ((fixes[:half], fixes[half:]), (fixes[half:], fixes[:half])):
            if pricer.time_ns([*others, *rest]) < limit_ns:
                return without
    return ()


def by_edit(model: Model, fixes: Sequence[Fix]) -> list[list[Fix]]:
    """Groups the fixes that are one and the same change to one place."""
    edits: dict[object, list[Fix]] = {}
    for fix in fixes:
        change = fix.lead.remedy.change
        place = next(map(str, locations(model, fix.lead.calls)), "") if change else ""
        edits.setdefault((change, place) if place else fix, []).append(fix)
    return list(edits.values())


def plan_steps(pricer: Pricer, warnings: Sequence[Fix]) -> list[tuple[list[Fix], float]]:
    """The order in which to make the fixes, with the time after each step. Some steps need several to pay at all."""
    easy, last = _without_last_resort(warnings), [fix for fix in warnings if fix.rule.last_resort]
    # A graph cannot capture a wait, and can hide what the other fixes win.
    if last and any(_unblocks(fix) or is_hidden(pricer, fix, warnings) for fix in easy):
        return [*plan_steps(pricer, easy), (last, pricer.time_ns(warnings))]
    units = by_edit(pricer.model, warnings)
    if len(units) > tuning.pricing.PLANNED_FIXES:
        units = [[fix for fix in warnings if fix.rule is rule] for rule in dict.fromkeys(fix.rule for fix in warnings)]
    steps: list[tuple[list[Fix], float]] = []
    done: list[Fix] = []
    while units:
        now_ns = pricer.time_ns(done)
        to_win_ns = now_ns - pricer.time_ns(warnings)
        worthwhile_ns = max(tuning.pricing.WARNING_SHARE * now_ns, tuning.pricing.PLAN_STEP_SHARE * to_win_ns)
        for size in (*range(1, min(len(units), tuning.pricing.JOINT_FIXES + 1)), len(units)):
            options = [[fix for unit in chosen for fix in unit] for chosen in combinations(units, size)]
            best = min(options, key=lambda option: pricer.time_ns([*done, *option]))
            if now_ns - pricer.time_ns([*done, *best]) >= worthwhile_ns:
                break
        done += best
        units = [unit for unit in units if unit[0] not in best]
        steps.append((best, pricer.time_ns(done)))
    return steps
