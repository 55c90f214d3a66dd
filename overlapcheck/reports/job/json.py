"""A job as JSON: the keys of one trace's result, for the job as a whole, and then its ranks."""

from dataclasses import asdict
from typing import Any

from overlapcheck import __version__
from overlapcheck.analyzers.diagnosis import Diagnosis, Window
from overlapcheck.analyzers.jobs.job import Job
from overlapcheck.reports.diagnosis.json import SCHEMA, device_data, diagnosis_data, finding_data, to_json
from overlapcheck.reports.job import wording as job_wording


def json_job(job: Job, of_one_trace: Diagnosis | None = None) -> str:
    """Lists refer to `ranks` by index. A job that is one trace keeps that trace's other keys, and its devices."""
    index = {rank.identity: position for position, rank in enumerate(job.ranks)}
    index_of_fix = {shared.finding.fix_id: position for position, shared in enumerate(job.findings)}
    summary = {
        "schema": SCHEMA,
        "version": __version__,
        "verdict": job.verdict,
        "headline": job_wording.full_headline(job),
        "bottleneck": job.bottleneck,
        "window": _window(job.window, job.slowest.instances),
        "devices": [
            {**device_data(device), "rank_index": position}
            for position, rank in enumerate(job.ranks)
            for device in rank.devices
        ],
        "plan": [
            {
                "findings": [index_of_fix[fix] for fix in step.fix_ids],
                "predicted_ms": step.predicted_ms,
                "predicted_mean_ms": step.predicted_mean_ms,
                "predicted_unrecorded_ms": step.predicted_unrecorded_ms,
            }
            for step in job.plan
        ],
        "caveats": job_wording.caveats(job),
    }
    return to_json(
        {
            **(diagnosis_data(of_one_trace) if of_one_trace else summary),
            "findings": [
                {
                    **finding_data(shared.finding),
                    "rank_index": index[shared.worst.identity],
                    "rank_indexes": [index[rank.identity] for rank in shared.ranks],
                }
                for shared in job.findings
            ],
            "world_size": job.world_size,
            "replayed_whole": job.replayed,
            "ranks": [
                {
                    "rank": rank.number,
                    "file": rank.file,
                    "pid": rank.pid,
                    "verdict": rank.verdict,
                    "bottleneck": rank.bottleneck,
                    "window": _window(rank.window, rank.instances),
                    "step": rank.costs
                    and {**asdict(rank.costs), "wait_ms": rank.wait_ms, "transfer_ms": rank.transfer_ms},
                }
                for rank in job.ranks
            ],
            "stragglers": [
                {
                    "rank": each.rank.number,
                    "rank_index": index[each.rank.identity],
                    "lag_ms": each.lag_ms,
                    "cause": each.cause,
                    "different_work": each.different_work,
                    "late_share": None if each.late_steps is None else each.late_steps / job.steps,
                    "rule": each.finding and each.finding.rule,
                }
                for each in job.stragglers
            ],
            "collectives": [asdict(use) for use in job.communication],
            "failures": [asdict(failure) for failure in job.failures],
            "skipped": [asdict(each) for each in job.skipped],
        }
    )


def _window(window: Window, instances: int) -> dict[str, Any]:
    return {
        "range": window.range,
        "description": window.description,
        "instances": instances,
        "measured_ms": window.measured_ms,
        "replayed_ms": window.replayed_ms,
        "predicted_ms": window.predicted_ms,
        "mean_ms": window.mean_ms,
        "predicted_mean_ms": window.predicted_mean_ms,
        "unrecorded_ms": window.unrecorded_ms,
        "predicted_unrecorded_ms": window.predicted_unrecorded_ms,
    }
