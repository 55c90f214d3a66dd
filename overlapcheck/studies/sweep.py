"""Runs a program once for each value of a parameter, and measures each run."""

import itertools
import math
import re
import signal
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from overlapcheck.analyzers.comparison import on_kind
from overlapcheck.analyzers.comparison.units import Basis, Extent, Unit, match_units, working_parts
from overlapcheck.analyzers.diagnose import diagnose
from overlapcheck.analyzers.diagnosis import Diagnosis, Lane, Window
from overlapcheck.analyzers.settings import Settings
from overlapcheck.errors import OverlapcheckError
from overlapcheck.studies.results.sweep import Measurement, Point, Sweep, Trial
from overlapcheck.trace.model import Trace
from overlapcheck.tracer.launch.record import Recording

INTERRUPTED = 128 + signal.SIGINT
_STOPPED = (INTERRUPTED, 128 + signal.SIGTERM, 128 + signal.SIGHUP)
_MOST_POINTS = 256
_NAME = re.compile(r"[A-Za-z_][\w-]*")


def plan_trials(vary: Sequence[str], command: Sequence[str], environment: Sequence[str] = ()) -> list[Trial]:
    """Every combination of the values. A name in capitals that no `{name}` asks for is an environment variable."""
    axes = dict(_axis(text) for text in vary)
    if len(axes) < len(vary):
        raise OverlapcheckError("--vary names the same parameter twice. Put all its values in one list.")
    if (count := math.prod(map(len, axes.values()))) > _MOST_POINTS:
        raise OverlapcheckError(f"That is {count:,} runs, and a sweep makes at most {_MOST_POINTS}. Give fewer values.")
    variables = dict(_assignment("--env", text, "NAME=VALUE") for text in environment)
    for name in axes:
        if not any(f"{{{name}}}" in text for text in (*command, *variables.values())):
            if not name.isupper():
                raise OverlapcheckError(
                    f"Nothing uses {name}. Put {{{name}}} in the program's arguments, "
                    f"or pass it in the environment with --env VARIABLE={{{name}}}."
                )
            variables[name] = f"{{{name}}}"
    return [_trial(dict(zip(axes, row, strict=True)), command, variables) for row in itertools.product(*axes.values())]


def run_sweep(trials: Sequence[Trial], record: Callable[[Trial], Recording], settings: Settings) -> Sweep:
    """A point that fails is kept with its reason. Ctrl-C ends the sweep and keeps the points so far."""
    points: list[Point] = []
    interrupted = False
    try:
        points.extend(_points(trials, record, settings))
    except KeyboardInterrupt:
        interrupted = True
    sweep = Sweep(tuple(points), interrupted)
    if sweep.measured:
        return _for_the_same_work(sweep)
    if interrupted:
        raise KeyboardInterrupt
    reasons = {point.failure for point in points}
    where = "" if len(reasons) == 1 else f" At {points[0].trial.label}:"
    raise OverlapcheckError(f"No point of the sweep could be measured.{where} {points[0].failure}")


def _points(trials: Sequence[Trial], record: Callable[[Trial], Recording], settings: Settings) -> Iterator[Point]:
    first: Window | None = None
    for trial in trials:
        try:
            recording = record(trial)
            if recording.exit_status in _STOPPED:
                raise KeyboardInterrupt
            if recording.exit_status:
                yield Point(trial, failure=f"The program failed with exit status {recording.exit_status}.")
                continue
            diagnosis = _diagnose_like(first, recording.trace, settings)
        except OverlapcheckError as problem:
            yield Point(trial, failure=str(problem))
            continue
        measurement = measure(diagnosis)
        first = first or (diagnosis.window if measurement else None)
        yield Point(trial, measurement, None if measurement else diagnosis.headline)


def _diagnose_like(first: Window | None, trace: Trace, settings: Settings) -> Diagnosis:
    """On the first point's kind of step. Its range is named only if need be, because that leaves other kinds out."""
    diagnosis = diagnose(trace, settings)
    if first is None:
        return diagnosis
    diagnosis = on_kind(diagnosis, first.name, settings)
    same_range = first.range in (None, diagnosis.window.range)
    return diagnosis if same_range else diagnose(trace, replace(settings, range=first.range))


def measure(diagnosis: Diagnosis) -> Measurement | None:
    window = diagnosis.window
    engine_use: dict[Lane, float] = {}
    for device in diagnosis.devices:
        for engine in (engine for engine in device.engines if engine.busy_ns):
            engine_use[engine.lane] = max(engine_use.get(engine.lane, 0.0), engine.busy_ns / device.window_ns)
    if not window.measured_ms or not engine_use:
        return None
    times_ms = window.elapsed_ms or window.instance_ms
    usual_ms = statistics.median(times_ms)
    noise_ms = statistics.median(abs(time_ms - usual_ms) for time_ms in times_ms)
    context = " · ".join([*dict.fromkeys(device.name for device in diagnosis.devices), window.description])
    return Measurement(
        statistics.mean(times_ms),
        noise_ms,
        window.submission_ms,
        engine_use,
        diagnosis.verdict,
        diagnosis.findings,
        context,
        diagnosis.headline,
        Extent.of(diagnosis),
        window.measured_ms,
    )


def _for_the_same_work(sweep: Sweep) -> Sweep:
    """A value can change what one step holds, as a chunk size does. The unit is then the first contender's step."""
    counting = sorted(sweep.contenders() or sweep.measured)
    first = sweep.measured[counting[0]].extent
    for match in (match_units, working_parts):
        bases = {index: match(first, found.extent) for index, found in sweep.measured.items()}
        sure = {index: basis for index, basis in bases.items() if basis and not basis.doubt}
        units = {sure[index].unit for index in counting if index in sure}
        if sure.keys() >= set(counting) and (len(units) == 1 or Unit.WORKING_PART not in units):
            points = (_scaled(point, sure.get(index)) for index, point in enumerate(sweep.points))
            return Sweep(tuple(points), sweep.interrupted, Unit.WORK if Unit.WORK in units else units.pop())
    return Sweep(sweep.points, sweep.interrupted, None)


def _scaled(point: Point, basis: Basis | None) -> Point:
    found = point.measurement
    if found is None or basis is None:
        return point
    instances = basis.after_instances
    scaled = replace(
        found,
        step_ms=basis.after_ms,
        noise_ms=found.noise_ms * basis.noise_scale(instances),
        submission_ms=found.submission_ms and found.submission_ms * instances,
        findings=tuple(
            replace(each, saving_ms=each.saving_ms and each.saving_ms * instances) for each in found.findings
        ),
    )
    return replace(point, measurement=scaled)


def _assignment(option: str, text: str, form: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not _NAME.fullmatch(name):
        raise OverlapcheckError(f"{option} {text} is not of the form {form}.")
    return name, value


def _axis(text: str) -> tuple[str, list[str]]:
    name, listed = _assignment("--vary", text, "NAME=VALUE,VALUE,...")
    values = [value.strip() for value in listed.split(",")]
    if not all(values):
        raise OverlapcheckError(f"--vary {text} has an empty value. List them as in {name}=1,2,4.")
    return name, list(dict.fromkeys(values))


def _trial(values: dict[str, str], command: Sequence[str], variables: Mapping[str, str]) -> Trial:
    def fill(text: str) -> str:
        """Other braces, such as those of a JSON argument, stay as they are."""
        return re.sub(r"\{([\w-]+)\}", lambda found: values.get(found[1], found[0]), text)

    return Trial(values, tuple(map(fill, command)), {name: fill(text) for name, text in variables.items()})
