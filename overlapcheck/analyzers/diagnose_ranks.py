"""From a trace to the summary of each rank in it, which is all that a job is made of."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from overlapcheck.analyzers.diagnose import diagnose
from overlapcheck.analyzers.diagnosis import Diagnosis
from overlapcheck.analyzers.jobs.rank import Rank, outline_of, summarize_rank
from overlapcheck.analyzers.jobs.traces import rank_traces
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.pricing.pricing import Fix
from overlapcheck.analyzers.settings import Settings
from overlapcheck.trace.model import Trace


def diagnose_ranks(trace: Trace, settings: Settings, file: str) -> Iterator[tuple[Rank, Diagnosis]]:
    for own in rank_traces(trace):
        rank, diagnosis = diagnose_rank(own, settings, file)
        yield replace(rank, shares_file=own is not trace), diagnosis


def diagnose_rank(trace: Trace, settings: Settings, file: str) -> tuple[Rank, Diagnosis]:
    modelled: dict[int, tuple[Model, Sequence[Fix]]] = {}

    def keep(model: Model, proposed: Sequence[Fix]) -> None:
        if model.activity.selection.kind == settings.kind:
            modelled[settings.kind] = model, proposed

    diagnosis = diagnose(trace, replace(settings, all_steps=True), keep)  # the job needs every collective
    rank = summarize_rank(diagnosis, file)
    if modelled and rank.costs and rank.costs.communication_ms:
        rank = replace(rank, outline=outline_of(*modelled[settings.kind], diagnosis.findings))
    return rank, diagnosis
