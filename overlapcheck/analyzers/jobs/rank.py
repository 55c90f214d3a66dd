"""What a worker sends back of one rank: its diagnosis without the tables, and its outline for the job's replay."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np
import polars as pl

from overlapcheck.analyzers.base.arrays import Bools, Floats, Ints, inverse, pick
from overlapcheck.analyzers.base.intervals import Intervals
from overlapcheck.analyzers.diagnosis import DeviceSummary, Diagnosis, Evidence, Finding, Verdict, Window
from overlapcheck.analyzers.jobs.stretches import NO_RECORDER, FixSet, Stretches, reduce_rank
from overlapcheck.analyzers.model.collectives import POINT_TO_POINT, collective_calls, one_row_each
from overlapcheck.analyzers.model.links import Outlook
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.pricing.findings import unpriced
from overlapcheck.analyzers.pricing.pricing import Fix
from overlapcheck.analyzers.proposals.proposals import Role
from overlapcheck.analyzers.replay.recorder import recorder_cost
from overlapcheck.analyzers.replay.replay import Edit
from overlapcheck.trace.kinds import Collective, OpKind
from overlapcheck.trace.ranks import TIME_SLICED

KINDS: tuple[Collective | None, ...] = (None, *Collective)
_RANK_IN_NAME = re.compile(r"(?i)(?<![a-z])(?:rank|worker)[-_=]?([0-9]{1,9})(?![0-9a-z])")
_MOST_EXTRAS, _MOST_COMBINED = 3, 4
"""Of a rank's findings, those outside its own prediction that the job prices, and those that it prices in any set."""


@dataclass(frozen=True)
class StepCosts:
    """Means for one step on one GPU. The first four parts sum to the step."""

    compute_ms: float
    exposed_communication_ms: float
    other_ms: float
    """Copies and memsets with no kernel beside them."""
    idle_ms: float
    communication_ms: float
    kernels: float

    @property
    def own_ms(self) -> float:
        """A collective ends for all ranks together, so the others' wait for a slow rank shows as communication."""
        return self.compute_ms + self.other_ms + self.idle_ms

    @property
    def step_ms(self) -> float:
        return self.own_ms + self.exposed_communication_ms


@dataclass(frozen=True, eq=False)
class Channel:
    """A rank's part in one series of collectives that its ranks all make in the same order."""

    collectives: Ints
    numbers: Ints
    """Each one's place in the series."""
    counted_alike: bool
    """All ranks count from the same collective. Otherwise each counts from the start of its own trace."""
    size: int | None
    """How many ranks take part."""


@dataclass(frozen=True, eq=False)
class Outline:
    """A rank's collectives and steps. Times are on its trace's clock, counted from `origin_ns`."""

    origin_ns: int
    start_ns: Floats
    end_ns: Floats
    queued_ns: Floats
    """From its being ready to its start."""
    behind_another: Bools
    """The last thing that it waited for was another collective."""
    kind: Ints
    """A position in `KINDS`."""
    bytes: Floats
    step: Ints
    """These seven are by collective. Its step is -1 outside the window."""
    channels: Mapping[str, Channel]
    step_begin_ns: Floats
    step_end_ns: Floats
    step_elapsed_ns: Floats
    step_idle_ns: Floats
    follows: Bools
    """By step: it comes straight after the one before it."""
    stretches: Mapping[FixSet, Stretches]
    planned: FixSet
    """The fixes that the job may put in its prediction."""
    takes_turns: bool = False
    """Other ranks run on its GPU too."""

    @property
    def passes_messages(self) -> bool:
        """As a stage of a pipeline does."""
        return any(KINDS[kind] in POINT_TO_POINT for kind in np.unique(self.kind))

    def stretches_with(self, fixes: FixSet) -> Stretches:
        """With these fixes, or else with the best set among them that was replayed."""
        fixes = fixes if NO_RECORDER in self.stretches else fixes - NO_RECORDER
        if fixes in self.stretches:
            return self.stretches[fixes]
        replayed = [known for known in self.stretches if known <= fixes]
        return self.stretches[min(replayed, key=lambda known: self.stretches[known].finish_ns)]


@dataclass(frozen=True)
class Rank:
    file: str
    number: int | None
    verdict: Verdict
    headline: str
    bottleneck: str | None
    window: Window
    instances: int
    devices: tuple[DeviceSummary, ...]
    findings: tuple[Finding, ...]
    caveats: tuple[str, ...]
    costs: StepCosts | None
    """None where the trace's times cannot be trusted."""
    judged: bool
    """False where the verdict or a race check was withheld."""
    pid: int | None = None
    world_size: int | None = None
    shares_file: bool = False
    """Its file holds other ranks too, on the same clock."""
    wait_ms: float | None = None
    transfer_ms: float | None = None
    """The two parts of its communication in a step, once the job has been replayed as a whole."""
    uuids: Mapping[int, int] = field(default_factory=dict)
    """By device, where the trace has them."""
    outline: Outline | None = field(default=None, repr=False, compare=False)
    """None where it has no collectives."""

    @property
    def identity(self) -> tuple[str, int | None]:
        return self.file, self.pid if self.shares_file else None

    @property
    def gpus(self) -> dict[object, str]:
        """Their names, by a key that is equal where two ranks are known to use the same one."""
        return {self.uuids.get(gpu.device, (self.file, gpu.device)): gpu.name for gpu in self.devices}


@dataclass(frozen=True)
class Failure:
    """A rank that gave no diagnosis."""

    file: str
    reason: str


def number_in(file: str) -> int | None:
    named = _RANK_IN_NAME.findall(file)
    return int(named[-1]) if named else None


def summarize_rank(diagnosis: Diagnosis, file: str) -> Rank:
    info, window, ops = diagnosis.trace.info, diagnosis.window, diagnosis.trace.ops
    timed = window.measured_ms is not None and not info.race_pass and not info.dropped_records
    return Rank(
        file=file,
        number=info.rank if info.rank is not None else number_in(file),
        verdict=diagnosis.verdict,
        headline=diagnosis.headline,
        bottleneck=diagnosis.bottleneck,
        window=replace(window, instance_ms=(), elapsed_ms=(), spans_ns=(), typical=None, other_kinds=()),
        instances=window.instances,
        devices=diagnosis.devices,
        findings=tuple(
            replace(found, evidence=Evidence((), (), found.evidence.start_ns, found.evidence.end_ns))
            for found in diagnosis.findings
        ),
        caveats=(*([diagnosis.safety.summary] if diagnosis.safety else []), *diagnosis.caveats),
        costs=_costs(diagnosis.devices, window.instances) if timed else None,
        judged=diagnosis.verdict is not Verdict.INCONCLUSIVE and (diagnosis.safety is None or diagnosis.safety.checked),
        pid=ops["pid"].mode().sort()[0] if len(ops) else None,
        world_size=info.world_size,
        uuids=dict(
            diagnosis.trace.devices.filter(pl.col("sharing").is_null()).select("device", "uuid").drop_nulls().rows()
        ),
    )


def _costs(devices: Sequence[DeviceSummary], instances: int) -> StepCosts | None:
    if not devices or not instances:
        return None

    def mean(amount: Callable[[DeviceSummary], int], unit: float = 1e6) -> float:
        return sum(map(amount, devices)) / len(devices) / instances / unit

    return StepCosts(
        compute_ms=mean(lambda gpu: gpu.kernel_busy_ns - gpu.exposed_communication_ns),
        exposed_communication_ms=mean(lambda gpu: gpu.exposed_communication_ns),
        other_ms=mean(lambda gpu: max(gpu.window_ns - gpu.idle_ns - gpu.kernel_busy_ns, 0)),
        idle_ms=mean(lambda gpu: gpu.idle_ns),
        communication_ms=mean(lambda gpu: gpu.communication_ns),
        kernels=mean(lambda gpu: gpu.kernels, unit=1),
    )


def outline_of(model: Model, proposed: Sequence[Fix], findings: Sequence[Finding]) -> Outline | None:
    ops = model.ops
    if len(np.unique(ops.device[model.activity.ops_of(OpKind.COMMUNICATION)])) > 1 or model.tracks.max() > 0:
        return None  # it drives several GPUs or loops, so it has no one order of collectives
    calls = collective_calls(model.activity)
    kernels = one_row_each(calls)
    collectives, steps = kernels["op"].to_numpy(), model.recorded_steps
    fixes = _fixes_of(model, proposed, findings)
    planned = frozenset(
        index
        for index, its in fixes.items()
        if findings[index].fix_id is not None or (its[0].rule.across_ranks and its[0].lead.role is Role.OPTION)
    )
    edits, cost = _edits_to_replay(fixes, planned, findings), recorder_cost(model)
    if cost and cost.edit:
        without = {chosen | NO_RECORDER: [cost.edit, *its] for chosen, its in edits.items()}
        # Only the job's plan is timed on the trace's own clock too. It can hold one further fix: a straggler's cause.
        edits = without | {chosen: its for chosen, its in edits.items() if len(chosen - planned) <= 1}
    return Outline(
        origin_ns=model.activity.origin_ns,
        start_ns=ops.start[collectives],
        end_ns=ops.end[collectives],
        queued_ns=np.maximum(ops.start - model.starts.ready, 0)[collectives],
        behind_another=pick(model.activity.ops_of(OpKind.COMMUNICATION), model.starts.waited_for[collectives], False),
        kind=np.array([KINDS.index(kind) for kind in kernels["kind"]], np.int8),
        bytes=kernels["bytes"].fill_null(0).cast(pl.Float64).to_numpy(),
        step=np.array(ops.instance[collectives]),
        channels=dict(_channels(calls, kernels, inverse(collectives, len(ops)))),
        step_begin_ns=steps.begin,
        step_end_ns=steps.elapsed_from + steps.elapsed_ns,
        step_elapsed_ns=steps.elapsed_ns,
        step_idle_ns=_idle_ns(model),
        follows=model.activity.selection.instances["follows"].to_numpy(),
        stretches=reduce_rank(model, collectives, edits),
        planned=planned,
        takes_turns=bool((model.trace.devices["sharing"] == TIME_SLICED).any()),
    )


def _idle_ns(model: Model) -> Floats:
    steps, busy = model.recorded_steps, Intervals.union(model.ops.start, model.ops.end)
    return np.asarray(steps.elapsed_ns - busy.within(steps.elapsed_from, steps.elapsed_from + steps.elapsed_ns))


def _worth_ms(finding: Finding) -> float:
    """What the rank's other fixes make needless can still be why it is late."""
    return finding.saving_ms or finding.alone_ms or 0


def _fixes_of(model: Model, proposed: Sequence[Fix], findings: Sequence[Finding]) -> dict[int, list[Fix]]:
    """The proposals behind each priced finding, by its position."""
    fixes: dict[int, list[Fix]] = {}
    for fix in proposed:
        alike = [index for index, found in enumerate(findings) if found.rule == fix.rule.name and _worth_ms(found)]
        if not alike or not fix.lead.edit:
            continue
        place = str(unpriced(fix, model).location)
        for index in alike:
            if place in map(str, (findings[index].location, *findings[index].also_at)):
                fixes.setdefault(index, []).append(fix)
                break
    return fixes


def _edits_to_replay(
    fixes: Mapping[int, Sequence[Fix]], planned: FixSet, findings: Sequence[Finding]
) -> dict[FixSet, list[Edit]]:
    """Every set of the largest fixes, all that are planned, and each fix alone and added to those or left out.

    The host's own causes count as the largest, since they are what makes a rank late.
    """
    in_order = sorted(fixes, key=lambda index: (not fixes[index][0].rule.seen_on_host, -_worth_ms(findings[index])))
    extras = [index for index in in_order if index not in planned][:_MOST_EXTRAS]
    largest = [index for index in in_order if index in planned or index in extras][:_MOST_COMBINED]
    sets = {frozenset(chosen) for count in range(len(largest) + 1) for chosen in combinations(largest, count)}
    sets |= {planned, *(frozenset([index]) for index in (*planned, *extras))}
    sets |= {planned ^ {index} for index in (*planned, *extras)}
    edits = {
        index: [proposal.edit_at(Outlook.EXPECTED) for fix in fixes[index] for proposal in fix.proposals]
        for index in (*planned, *extras)
    }
    return {chosen: [edit for index in chosen for edit in edits[index]] for chosen in sorted(sets, key=sorted)}


def _channels(calls: pl.DataFrame, kernels: pl.DataFrame, position: Ints) -> Iterator[tuple[str, Channel]]:
    """A communicator's collectives are one channel, and so are the messages from one of its ranks to another."""
    kind, communicator = pl.col("kind"), pl.col("communicator")
    own, peer = pl.col("group_rank"), pl.col("peer")
    in_pairs = kernels.filter(kind.is_in(POINT_TO_POINT)).select("op")
    ends = pl.when(kind == Collective.SEND).then(pl.format("{}>{}", own, peer)).otherwise(pl.format("{}>{}", peer, own))
    messages = calls.join(in_pairs, "op", "semi", maintain_order="left").select(
        "op", "ordinal", "sequence", size=pl.lit(2, pl.Int32), channel=pl.format("{} {}", communicator, ends)
    )
    messages = messages.drop_nulls("channel")
    rest = kernels.join(messages, "op", "anti", maintain_order="left")
    # What has no sequence number, such as a group of messages, cannot be placed among those that have.
    rest = rest.with_columns(
        channel=communicator.fill_null("")
        + pl.when(pl.col("sequence").is_null()).then(pl.lit(" in order")).otherwise(pl.lit(""))
    )
    rest = rest.select("op", "ordinal", "sequence", size="group_size", channel="channel")
    for (name,), rows in pl.concat([messages, rest]).partition_by("channel", as_dict=True).items():
        counted_alike = not rows["sequence"].has_nulls()
        numbers = rows["sequence"].to_numpy() if counted_alike else rows["ordinal"][0] + np.arange(len(rows))
        yield str(name), Channel(position[rows["op"].to_numpy()], numbers, counted_alike, rows["size"][0])
