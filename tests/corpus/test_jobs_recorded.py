"""The jobs of `tests/programs/jobs`, whose ranks shared one H100. Each log has the twin's own clock first."""

import re
from dataclasses import replace

import polars as pl
import pytest
from folders import ROOT, unpacked
from jobbuilder import late_ranks

import overlapcheck
from overlapcheck.analyzers.diagnose_ranks import diagnose_ranks
from overlapcheck.analyzers.jobs.merge import merge_ranks
from overlapcheck.analyzers.settings import Settings
from overlapcheck.reports.job.text import markdown_job
from overlapcheck.trace.octrace import read_octrace

SOURCE = (ROOT / "tests/programs/jobs/train.py").read_text().splitlines()
CAUSES = {
    "loader": ("data-loading", "time.sleep("),
    "gc": ("gc-pause", "gc.collect()"),
    "after-backward": ("exposed-communication", "dist.all_reduce(parameter.grad)"),
    "accumulate": ("exposed-communication", ".backward()"),
}


def judged(name, edit=lambda trace: trace):
    folder = unpacked("corpus/jobs")
    files = sorted((folder / name).glob("*.octrace")) or [folder / f"{name}.octrace"]
    ranks = [rank for file in files for rank, _ in diagnose_ranks(edit(read_octrace(file)), Settings(), file.name)]
    return merge_ranks(ranks), float(re.search(r"([\d.]+) ms", (folder / f"{name}.log").read_text())[1])


def seldom(*values):
    return pytest.param(*values, marks=pytest.mark.all_traces)


@pytest.mark.parametrize(
    ("name", "late"),
    [
        ("ddp2-loader", [1]),
        ("ddp2-gc", [0, 1]),
        ("ddp2-after-backward", []),
        ("ddp2-accumulate", []),
        ("fsdp3-gc", [0, 1, 2]),
        ("pipeline4-loader", [2]),
        seldom("fsdp3-loader", [1]),
        seldom("ddp4-loader", [2]),
        seldom("ddp4-gc", [0, 1, 2, 3]),
    ],
)
def test_the_rank_the_rule_and_the_line_are_named_and_the_fix_is_priced(name, late):
    job, twin_ms = judged(name)
    rule, code = CAUSES[name.partition("-")[2]]
    [first] = [shared.finding for shared in job.findings if shared.finding.fix_id == 0]
    assert (late_ranks(job), first.rule) == (late, rule) and code in SOURCE[first.location.line - 1]
    assert all(each.finding.rule == rule for each in job.stragglers)
    assert job.plan[0].predicted_unrecorded_ms == pytest.approx(twin_ms, rel=0.05)
    assert "adds little" not in markdown_job(job)
    assert all(shared.finding.location.line for shared in job.findings)


@pytest.mark.parametrize("name", ["ddp2-healthy", seldom("fsdp3-healthy"), seldom("ddp4-healthy")])
def test_a_healthy_twin_has_no_straggler(name):
    job, _ = judged(name)
    assert job.replayed and not job.stragglers


def test_collectives_carry_nccls_sequence_numbers():
    collectives = read_octrace(unpacked("corpus/jobs") / "ddp2-healthy.octrace").collectives
    first, second = (its["sequence"].to_list() for its in collectives.partition_by("pid"))
    assert first == second == list(range(first[0], first[0] + len(first)))


def test_ranks_in_separate_files_are_seen_to_share_a_gpu():
    def on_one_gpu(trace):
        return replace(trace, devices=trace.devices.with_columns(uuid=pl.lit(7, pl.UInt64)))

    job, _ = judged("pipeline4-loader", on_one_gpu)
    assert late_ranks(job) == [2]
    assert "1 × NVIDIA H100" in markdown_job(job) and "take turns on one GPU" in markdown_job(job)


def test_a_job_in_one_trace_has_a_floor_as_any_trace_does():
    result = overlapcheck.analyze(unpacked("corpus/jobs") / "ddp2-loader.octrace")
    assert result.floor.time_ms == max(rank.costs.compute_ms for rank in result.job.ranks)
    assert 0 < result.floor.time_ms < result.window.predicted_ms
