"""What the analyzers conclude about a trace. Reports read this and nothing else."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

import polars as pl

from overlapcheck.trace.model import Trace
from overlapcheck.trace.unseen import UnseenReason


class Verdict(StrEnum):
    HEALTHY = "healthy"
    FIXABLE = "fixable"
    UNSAFE = "unsafe"
    INCONCLUSIVE = "inconclusive"


class Severity(StrEnum):
    NOTE = "note"
    WARNING = "warning"
    ERROR = "error"


class Confidence(StrEnum):
    PROVEN = "proven"
    LIKELY = "likely"


class Lane(StrEnum):
    """The engine an operation occupies."""

    UPLOAD = "upload"
    COMPUTE = "compute"
    DOWNLOAD = "download"
    DEVICE_COPY = "device copy"  # memsets and peer copies too
    COMMUNICATION = "communication"
    MIGRATION = "migration"
    HOST = "host"  # host functions and host-to-host copies


class Cause(StrEnum):
    """Why an operation started no earlier, or why an engine was idle."""

    HOST_WAIT = "host waiting for the GPU"
    HOST_COPY = "host held by a copy"
    HOST_MEMORY = "host allocating, freeing or loading"
    HOST_SUBMIT = "host submitting work"
    HOST_BUSY = "host busy outside CUDA"
    STREAM = "earlier work on its stream"
    EVENT = "an event"
    BARRIER = "the default-stream barrier"
    QUEUE = "a shared hardware queue"
    ENGINE = "a busy engine"
    LATENCY = "launch latency"
    UNEXPLAINED = "unexplained"
    NO_WORK = "no work left"


@dataclass(frozen=True)
class Location:
    """Where in the program something happened, as exactly as the trace tells."""

    file: str | None = None
    line: int | None = None
    function: str | None = None
    code: str | None = None
    excerpt: str | None = None
    excerpt_line: int | None = None
    library_frame: str | None = None
    operator: str | None = None
    range: str | None = None
    """The innermost range around the call."""
    call: str | None = None
    """The CUDA function."""
    library_line: str | None = None
    """Inside a framework's loop, the framework's own line: "transformers/trainer.py:2712 training_step"."""

    def __str__(self) -> str:
        if self.file:
            return f"{self.file}:{self.line}" if self.line else self.file
        if self.function and self.line:  # an OpenMP kernel's name gives no file
            return f"{self.function}:{self.line}"
        what = self.operator or self.function or self.call or ""
        return f'{what} in "{self.range}"'.strip() if self.range else what


@dataclass(frozen=True)
class HostFrame:
    """A line that the host ran while the GPU waited."""

    file: str | None
    line: int | None
    function: str | None
    share: float
    """Of the finding's sampled time."""
    code: str | None = None

    def __str__(self) -> str:
        return str(Location(self.file, self.line, self.function))


@dataclass(frozen=True)
class Evidence:
    """Rows of the trace that show a finding, taken from a typical instance where it has any."""

    ops: tuple[int, ...] = ()
    calls: tuple[int, ...] = ()
    start_ns: int = 0
    end_ns: int = 0


@dataclass(frozen=True)
class Participant:
    """One side of a conflict over memory, or the allocation that it concerns."""

    role: str
    """"first access", "second access", "allocation" or "free"."""
    description: str
    location: Location
    stream: int | None = None


@dataclass(frozen=True)
class Suggestion:
    """The user's own line, rewritten. Both forms leave out the indentation."""

    file: str
    line: int
    before: str
    after: str


@dataclass(frozen=True)
class SharedEdit:
    """One change to one line that mends several findings."""

    fix_ids: tuple[int, ...]
    saving_ms: float
    """As `Finding.saving_ms`, for the findings together."""


@dataclass(frozen=True)
class Finding:
    """One cause at one place."""

    rule: str
    group: str
    """The playbook's name for this kind of cause."""
    severity: Severity
    confidence: Confidence
    message: str
    fix: str
    location: Location
    count: int
    """Occurrences in one instance of the window."""
    saving_ms: float | None = None
    """The time with all other fixes minus the time with all fixes. None where replay cannot price it."""
    saving_range_ms: tuple[float, float] | None = None
    saving_is_ceiling: bool = False
    example: str | None = None
    """A few lines of code in the user's library."""
    assumptions: tuple[str, ...] = ()
    also_at: tuple[Location, ...] = ()
    evidence: Evidence = Evidence()
    participants: tuple[Participant, ...] = ()
    fix_id: int | None = None
    """Set where the fix is part of the prediction: the key for `Diagnosis.plan` and `Timeline.replay`."""
    host_frames: tuple[HostFrame, ...] = ()
    """For a finding about the host's time, where the host was sampled: the lines that took most of it."""
    suggestion: Suggestion | None = None
    """Set where the fix is local to one line."""
    alone_ms: float | None = None
    """What the fix's edit wins with no other fix made. Set where the fix is part of the prediction, or where
    the prediction's fixes make it needless."""
    shared_edit: SharedEdit | None = None


@dataclass(frozen=True)
class Margins:
    """The run in three parts, from its first CUDA call to its last. The working part holds the steps of every kind."""

    startup_ms: float
    working_ms: float
    teardown_ms: float
    startup_work_share: float
    """Of the GPU's busy time."""
    teardown_work_share: float


@dataclass(frozen=True)
class StepKind:
    """Steps that were judged apart from the window's, such as evaluation beside training."""

    kind: int
    """The number that `--kind` takes."""
    range: str | None
    description: str
    elapsed_ms: tuple[float, ...]
    mean_ms: float
    verdict: Verdict
    headline: str
    findings: tuple[Finding, ...]
    name: str = ""

    @property
    def instances(self) -> int:
        return len(self.elapsed_ms)


@dataclass(frozen=True)
class Window:
    """The part of the trace that was judged. A time is the median over the instances, unless it is called a mean."""

    range: str | None
    description: str
    """What was chosen, in words: 'range "step" × 5'."""
    instance_ms: tuple[float, ...]
    spans_ns: tuple[tuple[int, int], ...]
    """Each instance, from its start to the end of the GPU work it submitted. Neighbours can overlap."""
    typical: int | None
    """Index of an instance near the median."""
    measured_ms: float | None
    replayed_ms: float | None = None
    predicted_ms: float | None = None
    predicted_range_ms: tuple[float, float] | None = None
    submission_ms: float | None = None
    """Host time inside the calls that submit work, waiting apart."""
    elapsed_ms: tuple[float, ...] = ()
    """Each instance's time together with the time between it and the one before."""
    mean_ms: float | None = None
    """The mean of `elapsed_ms`: what a stopwatch around the recorded loop gives."""
    predicted_mean_ms: float | None = None
    predicted_mean_range_ms: tuple[float, float] | None = None
    step: str | None = None
    """What one step does and which lines submit it, where no range names it."""
    margins: Margins | None = None
    kind: int = 1
    other_kinds: tuple[StepKind, ...] = ()
    name: str = ""
    """What the instances are, without their number: 'range "step"' or "optimizer step"."""
    unrecorded_ms: float | None = None
    """`mean_ms` without what the profiler added, where that is known. Headlines and savings then follow it."""
    predicted_unrecorded_ms: float | None = None
    predicted_unrecorded_range_ms: tuple[float, float] | None = None
    """Allows for the assumptions, for doubt about the profiler's cost, and for how much runs of one program differ."""
    recording_cost_measured: bool = False
    """Steps were also timed with tracing off. Otherwise the cost is an estimate."""
    priced: tuple[int, int] | None = None
    """Set where a stretch of a long window was modelled for all of it: its first instance, and one past its last."""
    predicted_without_slow_steps_ms: float | None = None
    """Beside a `slow-steps` finding: the mean on the user's clock with the fixes in, and those steps like the rest."""

    @property
    def stopwatch_ms(self) -> float:
        """The best figure for a step on the user's own clock. Savings are shares of it."""
        return self.unrecorded_ms or self.mean_ms or self.measured_ms or 0

    @property
    def slowest(self) -> int | None:
        """Index of the instance with the longest elapsed time."""
        return self.elapsed_ms.index(max(self.elapsed_ms)) if self.elapsed_ms else None

    @property
    def instances(self) -> int:
        return len(self.spans_ns)


@dataclass(frozen=True)
class EngineUse:
    """One engine over all instances. Busy time and the idle times sum to the device's `window_ns`."""

    lane: Lane
    busy_ns: int
    idle_ns: Mapping[Cause, int]


@dataclass(frozen=True)
class DeviceSummary:
    """One GPU over all instances. Busy times are unions; `overlap_ns` is hidden copy time and hidden kernel time."""

    device: int
    name: str
    kernels: int
    copies: int
    kernel_busy_ns: int
    copy_busy_ns: int
    overlap_ns: int
    window_ns: int
    idle_ns: int
    """Time in which no engine ran."""
    communication_ns: int
    exposed_communication_ns: int
    """Communication with no compute kernel beside it."""
    engines: tuple[EngineUse, ...]


@dataclass(frozen=True)
class PlanStep:
    """Fixes to make together, and the predicted time once they and all earlier steps are in."""

    fix_ids: tuple[int, ...]
    predicted_ms: float
    predicted_mean_ms: float | None = None
    predicted_unrecorded_ms: float | None = None


@dataclass(frozen=True)
class Floor:
    """The best time that any schedule of this work could reach."""

    time_ms: float
    resource: str


@dataclass(frozen=True, eq=False)
class Timeline:
    """The window's operations with the reason for each wait. `op` is a row of `trace.ops`."""

    ops: pl.DataFrame
    """op, lane, instance (-1 outside the window), cause, waited_for (an op or null), waited_ns, critical."""
    edges: pl.DataFrame
    """Guaranteed order between streams: source op, target op, cause (an event or the barrier)."""
    idle: pl.DataFrame
    """device, lane, start_ns, end_ns, cause (the one that took most of the stretch), and the stretch's three parts:
    for_host_ns until a worker submits the next operation, for_order_ns with its order_cause, then the last_cause."""
    critical_path: pl.DataFrame
    """start_ns, end_ns, resource, op (null on the host), in time order."""
    replay: Callable[[Collection[int]], "Prediction"]
    """Replays the window with the fixes of these `fix_id`s."""
    calls: pl.DataFrame | None = None
    """call (a row of `trace.calls`), worker, cause: what an engine that waits for that worker meanwhile waits for."""


@dataclass(frozen=True, eq=False)
class Prediction:
    """The window as it would run with some fixes, on the trace's clock."""

    time_ms: float
    spans_ns: tuple[tuple[int, int], ...]
    ops: pl.DataFrame
    """op, start_ns, end_ns, pinned (by a fix): the rows of `Timeline.ops`, in the same order."""
    mean_ms: float | None = None
    """As `Window.mean_ms`, where `time_ms` is the median."""
    unrecorded_ms: float | None = None


@dataclass(frozen=True)
class Unseen:
    """What a race pass could not check, for one reason and at one place."""

    reason: UnseenReason
    count: int
    location: Location
    may_hide_race: bool
    """It is unordered with work on another stream that it could conflict with."""


@dataclass(frozen=True, eq=False)
class Safety:
    """The evidence of a race pass. Its times belong to that pass and only give an order."""

    checked: bool
    """False where the verdict is withheld: the pass is incomplete, or what it did not check could hide a race."""
    summary: str
    nodes: pl.DataFrame
    """The event dependency graph: node, owner (a stream or thread), kind, label, place, time_ns, finding (or null)."""
    edges: pl.DataFrame
    """source, target, kind ("order", "event", "barrier", "wait" or "missing")."""
    ownership: pl.DataFrame
    """buffer, owner, start_ns, end_ns, mode, place, finding (an index of `Diagnosis.findings` on a conflict)."""
    accesses: int = 0
    """How many were checked. `ownership` shows a few of them."""
    unseen: tuple[Unseen, ...] = ()
    """Those that could hide a race come first."""


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """Why the GPU waited, what to change, and what that wins."""

    trace: Trace
    verdict: Verdict
    headline: str
    """The verdict in one sentence."""
    bottleneck: str | None
    """The limit once the fixes are in: compute, h2d, d2h, communication or host."""
    window: Window
    devices: tuple[DeviceSummary, ...] = ()
    findings: tuple[Finding, ...] = ()
    """Errors first, then warnings and notes, each by saving."""
    plan: tuple[PlanStep, ...] = ()
    floor: Floor | None = None
    critical_path_ms: Mapping[str, float] = field(default_factory=dict)
    """Mean time that an instance's critical path spends on each resource, as recorded."""
    caveats: tuple[str, ...] = ()
    """What the trace lacks, and what distorts it."""
    timeline: Timeline | None = None
    safety: Safety | None = None
    host_samples: pl.DataFrame | None = None
    """The window's samples of the threads that feed the GPU: pid, tid, start_ns, end_ns, state, frame (the innermost, a
    row of `trace.frames`), shown (the frame to name), cause (or null), and waited_ns (the part with the GPU idle)."""
