import json
import pickle

import pytest
from jobbuilder import Ranks, data_parallel

import overlapcheck
from overlapcheck.cli.main import main
from overlapcheck.trace.octrace import write_octrace
from overlapcheck.trace.ranks import find_ranks
from overlapcheck.tracer.launcher import part_of_job


def command(*arguments):
    with pytest.raises(SystemExit) as stopped:
        main(list(map(str, arguments)))
    return stopped.value.code


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    path = tmp_path_factory.mktemp("job") / "slow.octrace"
    write_octrace(data_parallel(2, lambda rank, _: 40 * rank).one_trace(), path)
    return path


def test_one_trace_of_several_ranks_is_a_job_and_keeps_its_keys(slow, tmp_path, capsys):
    assert command("analyze", slow, "--json", tmp_path / "job.json", "--fail-on", "warning") == 1
    assert "straggler on rank 1" in capsys.readouterr().out
    assert command("analyze", slow, "--rank", 0, "--json", tmp_path / "rank.json") == 0
    job, rank = (json.loads((tmp_path / name).read_text()) for name in ("job.json", "rank.json"))
    assert job.keys() > rank.keys() and job["window"].keys() == rank["window"].keys()
    assert [(each["rank"], each["late_share"], each["rule"]) for each in job["stragglers"]] == [(1, 1, "host-gap")]
    assert job["window"]["predicted_ms"] == pytest.approx(10.4, rel=0.02)
    assert (rank["trace"]["rank"], rank["bottleneck"]) == (0, "communication")
    assert command("analyze", slow, "--rank", 2) == 2
    assert "Its ranks are 0, 1." in capsys.readouterr().err


def test_the_api_takes_one_trace_or_a_folder(slow, tmp_path):
    for number, trace in enumerate(data_parallel(2, lambda rank, _: 40 * rank).traces()):
        write_octrace(trace, tmp_path / f"{number}.octrace")
    for path, processes in ((slow, 2), (tmp_path, 1)):
        result = pickle.loads(pickle.dumps(overlapcheck.analyze(path)))
        assert [found.rule for found in result.findings] == ["straggler", "host-gap"]
        assert result.timeline.replay([0]).mean_ms == result.window.predicted_mean_ms == pytest.approx(10.4, rel=0.02)
        assert result.trace.ops["pid"].n_unique() == processes
        assert result.of_rank(result.job.stragglers[0].rank).trace.info.rank == 1
        assert json.loads(result.to_json())["stragglers"][0]["rank"] == 1


def independent(slow_ranks):
    job = Ranks(5)
    for _ in job.steps():
        job.each(lambda p: p.kernel(16 if p in job[:slow_ranks] else 10))
    return job.one_trace()


def test_a_gate_sees_a_few_processes_get_slower(tmp_path, capsys):
    for name, slow_ranks in (("before", 0), ("after", 2)):
        write_octrace(independent(slow_ranks), tmp_path / f"{name}.octrace")
    assert command("diff", tmp_path / "before.octrace", tmp_path / "after.octrace", "--max-slowdown", "50%") == 1
    assert "% slower, and the limit is 50%" in capsys.readouterr().err


def test_diff_reports_a_new_straggler(slow, tmp_path, capsys):
    write_octrace(data_parallel().one_trace(), tmp_path / "even.octrace")
    assert command("diff", tmp_path / "even.octrace", slow, "--fail-on", "warning") == 1
    assert "newly found straggler" in capsys.readouterr().err


def test_a_loaders_worker_that_uses_the_gpu_is_no_rank():
    job = Ranks(2)
    job[0].kernel(10, name="forward"), job[0].kernel(10, name="backward"), job[1].kernel(1, name="decode_jpeg")
    assert not find_ranks(job.one_trace())


@pytest.mark.parametrize(
    ("words", "environment", "suffix"),
    [
        ("train.py", {}, ""),
        ("train.py", {"OMPI_COMM_WORLD_RANK": "3", "OMPI_COMM_WORLD_SIZE": "4"}, ".rank3"),
        ("train.py", {"RANK": "0", "WORLD_SIZE": "1"}, ""),
        ("torchrun --nproc-per-node 8 train.py", {}, ""),
        ("/bin/torchrun --nnodes=2 --node_rank 1 train.py", {}, ".node1"),
        ("torchrun --nnodes 2 train.py", {"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2"}, ".node1"),
        ("python -m torch.distributed.run --nnodes 1:4 train.py", {}, ".gpu07"),
    ],
)
def test_recordings_of_one_job_get_names_of_their_own(words, environment, suffix, monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "gpu07.cluster")
    assert part_of_job(words.split(), environment) == suffix
