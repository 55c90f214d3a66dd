"""The Python API. The `overlapcheck` package exports these names."""

import html
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from overlapcheck.analyzers.breakdown import TopKernel, break_down
from overlapcheck.analyzers.diagnose import diagnose
from overlapcheck.analyzers.diagnosis import Diagnosis, Finding, Prediction, Severity, Verdict, Window
from overlapcheck.analyzers.jobs.job import Job
from overlapcheck.analyzers.jobs.rank import Rank
from overlapcheck.analyzers.jobs.traces import is_job, pooled_settings
from overlapcheck.analyzers.settings import Settings
from overlapcheck.atomic import atomic_write
from overlapcheck.config import load_config
from overlapcheck.errors import OverlapcheckError
from overlapcheck.reports.diagnosis.html import html_report
from overlapcheck.reports.diagnosis.json import json_report
from overlapcheck.reports.diagnosis.markdown import markdown_report
from overlapcheck.reports.diagnosis.terminal import plain_text, terminal_report
from overlapcheck.reports.job.html import html_job
from overlapcheck.reports.job.json import json_job
from overlapcheck.reports.job.text import markdown_job, terminal_job
from overlapcheck.reports.job.wording import job_diagnosis
from overlapcheck.reports.tables import Tables, diagnosis_tables
from overlapcheck.studies.jobs import JobStudy, study_files, study_trace
from overlapcheck.trace.model import Trace
from overlapcheck.trace.octrace import write_octrace
from overlapcheck.tracer.importers.ncu import with_counters
from overlapcheck.tracer.inputs import opened_inputs
from overlapcheck.tracer.launch.inprocess import RecordedBlock, record_block
from overlapcheck.tracer.load import load_ncu, load_trace, noting_skipped

__all__ = ["Finding", "Recording", "Result", "Severity", "Trace", "Verdict", "Window", "analyze", "record"]

StrPath = str | os.PathLike[str]
_Replay = Callable[[Collection[int]], Prediction]


@dataclass(frozen=True, eq=False)
class _ReplayOnDemand:
    """Stands in for `Timeline.replay`, whose model is several times the trace's size and cannot be pickled."""

    trace: Trace
    settings: Settings

    def __call__(self, fix_ids: Collection[int]) -> Prediction:
        replay = _last_replayed.get(self)
        if replay is None:
            _last_replayed.clear()
            replay = _last_replayed[self] = self.rebuilt()
        return replay(fix_ids)

    def rebuilt(self) -> _Replay:
        """A diagnosis is deterministic, so the fixes keep their ids."""
        timeline = diagnose(self.trace, self.settings).timeline
        assert timeline is not None
        return timeline.replay


_last_replayed: WeakKeyDictionary[_ReplayOnDemand, _Replay] = WeakKeyDictionary()
"""One model at most, which goes with its result. A loop over sets of fixes then diagnoses the trace only once."""


@dataclass(frozen=True, eq=False, repr=False)
class Result(Diagnosis):
    """A diagnosis that prints as the terminal summary and renders in Jupyter as the HTML report."""

    _headline: str = field(default="", kw_only=True)
    """`headline` with its parts, for the reports. Users get a plain `str`: YAML and pytest-xdist refuse a subclass."""

    @property
    def job(self) -> Job | None:
        """Set where the result is that of several ranks."""
        return None

    @cached_property
    def tables(self) -> Tables:
        return diagnosis_tables(self)

    @cached_property
    def top_kernels(self) -> tuple[TopKernel, ...]:
        """Every kernel of the window, by GPU time."""
        return break_down(self).top_kernels()

    def to_json(self) -> str:
        return json_report(self)

    def to_markdown(self) -> str:
        return markdown_report(self._for_reports())

    def to_html(self) -> str:
        timeline = self.timeline
        if timeline and isinstance(timeline.replay, _ReplayOnDemand):  # showing a result must leave no model behind
            timeline = replace(timeline, replay=_last_replayed.get(timeline.replay) or timeline.replay.rebuilt())
        return html_report(replace(self._for_reports(), timeline=timeline))

    def write_html(self, path: StrPath) -> None:
        content = self.to_html().encode()
        with atomic_write(Path(path)) as file:
            file.write(content)

    def __repr__(self) -> str:
        return plain_text(terminal_report(self._for_reports()))

    def _for_reports(self) -> Diagnosis:
        return replace(self, headline=self._headline) if self._headline == self.headline else self

    def _repr_html_(self) -> str:
        """A sandboxed frame keeps the page's styles and scripts away from the notebook's."""
        return (
            '<iframe title="overlapcheck report" sandbox="allow-scripts" style="width:100%;height:900px;border:0" '
            f'srcdoc="{html.escape(self.to_html())}"></iframe>'
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class JobResult(Result):
    """The result of several ranks. Its verdict, times, findings and plan are the job's.

    Its trace and timeline are the whole trace's, or of several files, the slowest rank's.
    """

    study: JobStudy

    @property
    def job(self) -> Job:
        return self.study.job

    def of_rank(self, rank: Rank) -> Result:
        """One of `job.ranks` by itself, replayed with its collectives as long as recorded."""
        return _alone(self.study.trace_of(rank), self.study.settings)

    def to_json(self) -> str:
        is_one_trace = all(rank.shares_file and rank.file == self.job.slowest.file for rank in self.job.ranks)
        return json_job(self.job, self if is_one_trace else None)

    def to_markdown(self) -> str:
        return markdown_job(self.job)

    def to_html(self) -> str:
        return html_job(self.job, self.study.diagnosis_of)

    def __repr__(self) -> str:
        return plain_text(terminal_job(self.job))


class Recording:
    """What `record` yields. Read it after the `with` statement."""

    def __init__(self, block: RecordedBlock, settings: Settings) -> None:
        self._block, self._settings = block, settings

    @cached_property
    def result(self) -> Result:
        return _result(self._block.trace, self._settings)

    def save(self, path: StrPath) -> None:
        """Writes an .octrace file, which `analyze`, `diff` and `export` read."""
        write_octrace(self._block.trace, Path(path))


def analyze(
    path: StrPath | Sequence[StrPath],
    *,
    range: str | None = None,
    whole: bool = False,
    ignore: Iterable[str] = (),
    nsys: StrPath | None = None,
    ncu: StrPath | None = None,
    kind: int = 1,
    all_steps: bool = False,
) -> Result:
    """Diagnoses a trace, as `overlapcheck analyze` does. Bad input raises `OverlapcheckError`.

    `path` is one trace, a list of the `nsys stats` reports of one capture, or the ranks of a job: a folder or a list.
    `range` names the range that marks one step, and `whole` judges the entire trace. With neither,
    `[tool.overlapcheck]` or else the trace decides. `ignore` lists rules to leave out. `ncu` is Nsight Compute's
    CSV for the same program. Where the steps are of several kinds, `kind` is the number of the one to report on.
    `all_steps` prices every step of a long window.
    """
    settings = replace(load_config().settings(range, whole, ignore), kind=kind, all_steps=all_steps)
    paths = [Path(path)] if isinstance(path, str | os.PathLike) else [Path(each) for each in path]
    if not paths:
        raise OverlapcheckError("The list of paths is empty. Pass a trace.")
    nsys = None if nsys is None else Path(nsys)
    with opened_inputs(paths) as inputs:
        if len(inputs.traces) > 1:
            if ncu is not None:
                raise OverlapcheckError(
                    "`ncu` goes with one trace. Analyze the rank that it was measured on by itself."
                )
            study = study_files(inputs, settings, nsys=nsys, workers=0)  # processes would import the caller's script
            return _of_job(study, _alone(study.trace_of(study.job.slowest), settings))
        trace = noting_skipped(load_trace(inputs.traces[0], nsys=nsys), inputs.skipped)
    return _result(
        trace if ncu is None else with_counters(trace, load_ncu(Path(ncu)), str(ncu)), settings, str(paths[0])
    )


@contextmanager
def record(*, range: str | None = None, whole: bool = False, ignore: Iterable[str] = ()) -> Iterator[Recording]:
    """Records the CUDA work of every thread while the block runs. The options are those of `analyze`."""
    settings = load_config().settings(range, whole, ignore)
    with record_block() as block:
        yield Recording(block, settings)


def _result(trace: Trace, settings: Settings, file: str = "the recording") -> Result:
    if not is_job(trace):
        return _alone(trace, settings)
    study = replace(study_trace(trace, settings, file), kept={})
    return _of_job(study, _alone(trace, pooled_settings(study.settings)))


def _of_job(study: JobStudy, base: Result) -> JobResult:
    return JobResult(**_members(job_diagnosis(study.job, base)), study=study)


def _members(diagnosis: Diagnosis) -> dict[str, Any]:
    members = {member.name: getattr(diagnosis, member.name) for member in fields(Diagnosis)}
    return members | {"headline": str(diagnosis.headline), "_headline": diagnosis.headline}


def _alone(trace: Trace, settings: Settings) -> Result:
    diagnosis = diagnose(trace, settings)
    if diagnosis.timeline:
        diagnosis = replace(diagnosis, timeline=replace(diagnosis.timeline, replay=_ReplayOnDemand(trace, settings)))
    return Result(**_members(diagnosis))
