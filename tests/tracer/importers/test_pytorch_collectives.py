from importer_samples import launch, profile_file

from overlapcheck.tracer.load import load_trace


def noted(name, **more):
    group = {"Process Group Name": "3", "Process Group Ranks": "[4, 6]", "Group size": 2}
    return {"Collective name": name, "In msg nelems": 10, "Out msg nelems": 20, "dtype": "BFloat16"} | group | more


def test_collectives_come_from_the_kernels_arguments(tmp_path):
    events = [
        *launch(1, 0, 5, 10, **noted("_allgather_base")),
        *launch(2, 20, 25, 10, **noted("send", **{"Dst Rank": 0})),
        *launch(3, 40, 45, 10, **noted("wait", dtype=[], **{"Group size": "two", "Process Group Ranks": "[0, ...]"})),
    ]
    trace = load_trace(profile_file(tmp_path / "t.json", events, distributedInfo={"rank": 6, "world_size": 8}))
    assert trace.collectives.drop("pid", "correlation", "sequence").rows() == [
        (0, "all-gather", 40, "3/4", 2, 1, None),
        (1, "send", 40, "3/4", 2, 1, 0),
        (2, None, None, "3/0", None, None, None),
    ]
    assert (trace.info.rank, trace.info.world_size) == (6, 8)
