"""Runs the bundled workloads as a guided progression, or reads their bundled recordings."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from overlapcheck.analyzers.diagnose import diagnose
from overlapcheck.analyzers.rules import all_rules
from overlapcheck.analyzers.settings import Settings
from overlapcheck.errors import OverlapcheckError, RecordingError
from overlapcheck.studies.results.lab import Lab, Outcome, Stage
from overlapcheck.studies.sweep import INTERRUPTED
from overlapcheck.trace.kinds import OpKind
from overlapcheck.trace.model import Trace
from overlapcheck.trace.octrace import read_octrace
from overlapcheck.tracer.launch.nsight_compute import profile_kernels
from overlapcheck.tracer.launch.program import users_python
from overlapcheck.tracer.launch.record import RecordOptions, record_program

_PACKAGE = Path(__file__).resolve().parents[1]
WORKLOADS = _PACKAGE / "workloads"
RECORDINGS = WORKLOADS / "recordings"


STAGES = (
    Stage(
        "baseline",
        "Pageable memory on the default stream",
        "Every copy is staged through the driver's own buffer and holds the host, and one stream runs everything in "
        "turn. Nothing can overlap.",
        "progression.py --stage baseline",
        fixed_by="events",
    ),
    Stage(
        "streams",
        "Pinned memory and three non-blocking streams",
        "Pinned copies run at the link's full rate. The streams still form one line, because the host waits for each "
        "piece of work before it submits the next.",
        "progression.py --stage streams",
        follows="baseline",
        fixed_by="events",
    ),
    Stage(
        "events",
        "One event edge, and the wait at the end",
        "An event orders each kernel after its upload, so the host can submit the whole step and wait once. Uploads, "
        "kernels and downloads of different chunks now run together.",
        "progression.py --stage events",
        follows="streams",
    ),
    Stage(
        "graph",
        "The same sequence as a CUDA graph",
        "One launch submits the whole step. The GPU's work is the same, so a graph saves the host's time, and saves "
        "the step's only where the host was the limit. Recording every node makes the launch slower than it is "
        "without a profiler.",
        "progression.py --stage graph",
        follows="events",
    ),
    Stage(
        "threads-shared",
        "Four host threads on one stream",
        "The threads submit at the same time, but a stream runs its work in turn whoever submitted it.",
        "host_threads.py --stream shared",
        fixed_by="threads-own",
    ),
    Stage(
        "threads-own",
        "A stream for each thread",
        "Each thread's copies now run beside the others' kernels. Uploads and downloads slow each other on the link.",
        "host_threads.py --stream own",
        follows="threads-shared",
    ),
    Stage(
        "priority-equal",
        "A request behind background work",
        "The step is one small request. Its kernel starts only when a long one on another stream has no blocks left.",
        "priorities.py --priority equal",
    ),
    Stage(
        "priority-high",
        "The request at a higher priority",
        "Its blocks take each SM as it comes free. Priority changes who waits, and not how much work the GPU does.",
        "priorities.py --priority high",
        follows="priority-equal",
    ),
    Stage(
        "l2-overfull",
        "An L2 window above the set-aside",
        "The window asks to keep a whole table in less room than it needs, so its lines evict each other.",
        "l2_window.py --window overfull",
        fixed_by="l2-fitted",
    ),
    Stage(
        "l2-fitted",
        "A hit ratio that fits",
        "The window asks for the share of the table that fits, and that share stays in L2.",
        "l2_window.py --window fitted",
        follows="l2-overfull",
    ),
    Stage(
        "sync-shared",
        "Fences beside writes to host memory",
        "A kernel full of fences is several times slower while another in the same sync domain writes host memory.",
        "sync_domains.py --domain shared",
        fixed_by="sync-remote",
    ),
    Stage(
        "sync-remote",
        "The writer in the remote sync domain",
        "Fences no longer wait for the other kernel's writes. The writes still crowd the memory system, so part of "
        "the slowdown stays, and with other writers all of it does.",
        "sync_domains.py --domain remote",
        follows="sync-shared",
        steps_differ=True,  # the slow steps are those that the writer crowds
    ),
    Stage(
        "rows",
        "Strided loads",
        "Each thread sums one row of a matrix stored by rows, so a warp's load touches 32 sectors. Only Nsight "
        "Compute's counters show that.",
        "coalescing.py --layout rows",
        fixed_by="columns",
        counters=True,
    ),
    Stage(
        "columns",
        "Coalesced loads",
        "Stored by columns, neighbouring threads read neighbouring words, and a warp's load touches 4 sectors.",
        "coalescing.py --layout columns",
        follows="rows",
        counters=True,
    ),
)


def run_lab(
    trace_of: Callable[[Stage], Trace],
    settings: Settings,
    recorded_because: str | None = None,
    stages: Sequence[Stage] = STAGES,
) -> Lab:
    """A stage that fails is kept with its reason."""
    outcomes = []
    for stage in stages:
        try:
            diagnosis = diagnose(trace_of(stage), _settings_for(stage, settings))
        except OverlapcheckError as problem:
            outcomes.append(Outcome(stage, failure=str(problem)))
        else:
            outcomes.append(Outcome(stage, diagnosis))
    if not any(outcome.diagnosis for outcome in outcomes):
        raise OverlapcheckError(f"No stage of the lab could be run. {outcomes[0].failure}")
    return Lab(tuple(outcomes), recorded_because)


def _settings_for(stage: Stage, settings: Settings) -> Settings:
    moot = {name for name, rule in all_rules().items() if rule.expects_like_steps and stage.steps_differ}
    return replace(settings, ignore=settings.ignore | moot)


def bundled_trace(stage: Stage) -> Trace:
    return read_octrace(RECORDINGS / f"{stage.name}.octrace")


@contextmanager
def stage_recorder(options: RecordOptions) -> Iterator[Callable[[Stage], Trace]]:
    """Yields a function that records a stage, in a Python that has PyCUDA but need not have overlapcheck."""
    python = _python_with_pycuda(options.python)
    with tempfile.TemporaryDirectory(prefix="overlapcheck-") as folder:
        if python != sys.executable:  # lends it this package alone, and none of our compiled dependencies
            Path(folder, _PACKAGE.name).symlink_to(_PACKAGE)
            path = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
            options = replace(options, environment={**options.environment, "PYTHONPATH": path})

        def record(stage: Stage) -> Trace:
            script, *arguments = stage.command.split()
            command = [python, str(WORKLOADS / script), *arguments]
            recording = record_program(command, options)
            if recording.exit_status == INTERRUPTED:
                raise KeyboardInterrupt
            if recording.exit_status:
                raise RecordingError(
                    f"{script} failed with exit status {recording.exit_status}; its own message is above. "
                    "The workloads need nvcc on PATH."
                )
            return _with_counters(recording.trace, command, options) if stage.counters else recording.trace

        yield record


def _with_counters(trace: Trace, command: Sequence[str], options: RecordOptions) -> Trace:
    """Without Nsight Compute the stage still shows its time."""
    try:
        return profile_kernels(trace, trace.ops.filter(kind=OpKind.KERNEL)["name"].unique().to_list(), command, options)
    except OverlapcheckError as problem:
        options.announce(f"this stage's memory accesses are not checked. {problem}")
        return trace


def _python_with_pycuda(chosen: str | Path | None) -> str:
    if chosen is None and find_spec("pycuda"):
        return sys.executable
    python = users_python(chosen, os.environ)
    try:
        usable = not subprocess.run([python, "-c", "import nvtx, pycuda"], capture_output=True, check=False).returncode
    except OSError:
        usable = False
    if not usable:
        raise RecordingError(
            f"The lab needs PyCUDA and nvtx, and {python} cannot import them. Run `pip install pycuda nvtx`, name "
            "another Python with --python, or see the bundled recordings with --recorded."
        )
    return python
