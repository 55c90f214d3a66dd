"""Whole jobs through the command line. Ranks with collectives are built here; the others are real recordings."""

import io
import json
import multiprocessing
import os
import shutil
import threading
from dataclasses import replace

import pytest
from importer_samples import DATA, SQLITE, event, launch, profile_file, written
from reportcases import raced
from rich.console import Console

from overlapcheck.analyzers.diagnose import diagnose
from overlapcheck.analyzers.diagnosis import Confidence
from overlapcheck.analyzers.jobs.merge import merge_ranks
from overlapcheck.analyzers.jobs.rank import Failure, summarize_rank
from overlapcheck.analyzers.settings import Settings
from overlapcheck.cli.main import main
from overlapcheck.errors import OverlapcheckError
from overlapcheck.reports.diagnosis.terminal import plain_text
from overlapcheck.reports.job import wording as job_wording
from overlapcheck.reports.job.html import html_job
from overlapcheck.reports.job.json import json_job
from overlapcheck.reports.job.text import markdown_job, terminal_job
from overlapcheck.studies import jobs, workers
from overlapcheck.tracer.inputs import Inputs
from overlapcheck.tracer.load import load_trace

HEALTHY = DATA / "pycuda_overlapped.sqlite.xz"
STEP = Settings(range="step")


def analyze(*arguments):
    with pytest.raises(SystemExit) as stopped:
        main(["analyze", *map(str, arguments)])
    return stopped.value.code


def study(*files, **options):
    return jobs.study_files(Inputs([(file,) for file in files]), STEP, **options).job


def data_parallel_rank(folder, number, compute_us):
    """Each step computes, then reduces until 10 ms have passed."""
    events = []
    for step in range(4):
        at = 1 + step * 10_050
        events += [
            event("user_annotation", "step", at, 10_040),
            *launch(step * 3 + 1, at + 2, at + 10, compute_us),
            *launch(step * 3 + 2, at + 9, at + 11 + compute_us, 10_000 - compute_us, name="ncclKernel_AllReduce"),
            event("cuda_runtime", "cudaDeviceSynchronize", at + 20, 9_995, correlation=step * 3 + 3),
        ]
    file = profile_file(folder / f"{number}.json", events, distributedInfo={"rank": number})
    return summarize_rank(diagnose(load_trace(file), STEP), str(file))


def test_the_straggler_is_the_rank_that_waits_least(tmp_path):
    job = merge_ranks([data_parallel_rank(tmp_path, *each) for each in [(2, 9000), (0, 6000), (1, 6020), (3, 5990)]])
    result = json.loads(json_job(job))
    exposed = {rank["rank"]: rank["step"]["exposed_communication_ms"] for rank in result["ranks"]}
    assert exposed == pytest.approx({0: 4.0, 1: 3.98, 2: 1.0, 3: 4.01})
    (straggler,) = result["stragglers"]
    assert (straggler["rank"], straggler["cause"], straggler["lag_ms"]) == (2, "compute", pytest.approx(3.0))
    assert "rank 2 needs 3.00 ms (50%) more" in plain_text(terminal_job(job))
    assert job_wording.named(job, [job.ranks[index] for index in (0, 1, 3)]) == "ranks 0–1, 3"


def test_a_narrow_terminal_wraps_the_table_and_loses_no_rank_or_unit(tmp_path):
    job = merge_ranks([data_parallel_rank(tmp_path, 17, 6000)])
    console = Console(file=io.StringIO(), width=60)
    console.print(terminal_job(job))
    table = console.file.getvalue().split("\n\n")[1]
    assert "\n17 " in table
    assert "(40%)" in table


def test_small_differences_make_no_straggler(tmp_path):
    assert not merge_ranks([data_parallel_rank(tmp_path, 0, 6000), data_parallel_rank(tmp_path, 1, 6300)]).stragglers


def test_a_job_with_a_lost_rank_is_not_healthy_and_file_names_stay_text():
    hostile = "<script>alert(1)</script>|[x](y)\x1b[2J"
    rank = summarize_rank(diagnose(load_trace(HEALTHY), STEP), hostile.replace("/", ""))
    assert merge_ranks([rank]).verdict == "healthy"
    job = merge_ranks([rank], [Failure(hostile, "It is empty.")])
    assert job.verdict == "inconclusive"
    for report in (html_job(job), markdown_job(job)):
        assert "<script>alert" not in report
        assert "alert(1)" in report
        assert "1 rank left out" in report
    assert "[x](y)" not in markdown_job(job)
    assert "\x1b" not in plain_text(terminal_job(job)) + json_job(job)


def test_a_job_is_only_as_sure_of_a_race_as_its_ranks():
    rank = summarize_rank(raced(), "rank0")
    for confidence, opening in ((Confidence.PROVEN, "Unsafe: "), (Confidence.LIKELY, "Probably unsafe: ")):
        job = merge_ranks([replace(rank, findings=tuple(replace(f, confidence=confidence) for f in rank.findings))])
        assert json.loads(json_job(job))["headline"].startswith(opening)
        assert f"\n{opening}" in plain_text(terminal_job(job))
    assert all(party.role.capitalize() in html_job(job) for party in rank.findings[0].participants)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "job").mkdir()
    for number, file in enumerate([SQLITE, HEALTHY, SQLITE]):
        shutil.copy(file, tmp_path / f"job/rank{number}.sqlite.xz")
    return tmp_path / "job"


def assert_merged(result):
    assert [rank["verdict"] for rank in result["ranks"]] == ["fixable", "healthy", "fixable"]
    (finding,) = [each for each in result["findings"] if each["severity"] == "warning"]
    assert (finding["rule"], finding["rank_indexes"]) == ("early-sync", [0, 2])


def test_one_bad_file_loses_no_other_rank(folder, tmp_path, capsys):
    written(folder / "rank3.sqlite", "")
    assert analyze(folder, "--range", "step", "--json", "-", "--markdown", tmp_path / "job.md") == 2
    output = capsys.readouterr()
    assert_merged(result := json.loads(output.out))
    assert [os.path.basename(failure["file"]) for failure in result["failures"]] == ["rank3.sqlite"]
    assert "leaves out 1 rank of 4" in output.err
    assert "On ranks 0, 2" in (tmp_path / "job.md").read_text()


def test_an_archive_of_ranks_names_its_gaps_and_what_was_skipped(folder, tmp_path, capsys):
    (folder / "rank2.sqlite.xz").rename(folder / "rank5.sqlite.xz")
    written(folder / "rank3.qdstrm", "?")
    written(folder / "config.json", '{"lr": 0.1}')
    archive = shutil.make_archive(tmp_path / "packed", "zip", folder)
    assert analyze(archive, "--range", "step", "--json", "-", "--workers", "1") == 2
    assert_merged(result := json.loads(capsys.readouterr().out))
    assert result["ranks"][2]["file"] == f"{archive}/rank5.sqlite.xz"
    assert result["failures"][0]["reason"].startswith(f"{archive}/rank3.qdstrm is an unfinished nsys capture")
    assert result["skipped"] == [{"file": f"{archive}/config.json", "reason": "not a trace"}]
    assert result["caveats"][0].startswith("There is no trace of ranks 2, 4,")
    assert result["caveats"][1] == "Skipped config.json (not a trace)."


def test_a_killed_worker_loses_only_its_rank(folder, tmp_path):
    os.mkfifo(pipe := tmp_path / "rank9")
    before = set(multiprocessing.active_children())

    def kill_its_reader():
        with pipe.open("wb"):  # opens once the worker reads
            (worker,) = set(multiprocessing.active_children()) - before
            worker.kill()
            worker.join()

    threading.Thread(target=kill_its_reader, daemon=True).start()
    job = study(pipe, HEALTHY, workers=1)
    assert [rank.verdict for rank in job.ranks] == ["healthy"]
    assert "killed" in job.failures[0].reason


@pytest.fixture(scope="module")
def cluster():
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as made:
        yield made


def test_a_dask_cluster_gives_the_same_report_and_gate(cluster, folder, capsys, monkeypatch):
    monkeypatch.chdir(folder.parent)
    options = "--range", "step", "--json", "-", "--fail-on", "warning"
    assert analyze("job", *options, "--scheduler", cluster.scheduler_address) == 1
    assert_merged(json.loads(capsys.readouterr().out))


def test_a_cluster_survives_the_loss_of_a_worker(cluster, tmp_path):
    doomed = [next(iter(cluster.workers.values())).pid]

    def kill_one():
        if doomed:
            os.kill(doomed.pop(), 9)

    files = [shutil.copy(HEALTHY, tmp_path / f"rank{number}.sqlite.xz") for number in range(6)]
    job = study(*files, scheduler=cluster.scheduler_address, on_file=kill_one)
    assert (len(job.ranks), job.failures) == (6, ())


def test_a_cluster_without_workers_ends_the_wait(monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(workers, "NO_WORKER_TIMEOUT_S", 0.01)
    monkeypatch.setattr(workers, "_POLL_S", 0.01)
    with (
        distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as empty,
        pytest.raises(OverlapcheckError, match="no worker"),
    ):
        study(HEALTHY, scheduler=empty.scheduler_address)
