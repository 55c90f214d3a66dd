import polars as pl
import pytest
from importer_samples import assert_sound, edited_export

from overlapcheck.trace.kinds import Lack
from overlapcheck.tracer.load import load_trace

TABLE = """
CREATE TABLE CUPTI_ACTIVITY_KIND_OPENACC_{kind} (start, end, globalTid, lineNo, srcFile, funcName);
INSERT INTO CUPTI_ACTIVITY_KIND_OPENACC_{kind} {rows};
"""
AROUND_LAUNCHES = """SELECT start - 1, end + 1, globalTid, {line}, 900001, 900002 FROM CUPTI_ACTIVITY_KIND_RUNTIME
WHERE correlationId IN (SELECT correlationId FROM CUPTI_ACTIVITY_KIND_KERNEL)"""
AROUND_ALL = "SELECT min(start) - 2, max(end) + 2, globalTid, 10, 900001, 900002 FROM CUPTI_ACTIVITY_KIND_RUNTIME"


def without_backtraces(folder, script):
    names = "INSERT INTO StringIds VALUES (900001, 'solver.f90'), (900002, 'advance');"
    trace = load_trace(edited_export(folder, f"DROP TABLE IF EXISTS CUDA_CALLCHAINS; {names} {script}"))
    assert_sound(trace)
    return trace


def places(trace, kind):
    sites = trace.calls.filter(pl.col("kind") == kind)["site"].drop_nulls().unique()
    return trace.sites[sites].select("file", "line", "function").rows()


def test_a_call_takes_the_innermost_openacc_row_around_it(tmp_path):
    launches = TABLE.format(kind="LAUNCH", rows=AROUND_LAUNCHES.format(line=42))
    trace = without_backtraces(tmp_path, launches + TABLE.format(kind="OTHER", rows=AROUND_ALL))
    assert places(trace, "launch") == [("solver.f90", 42, "advance")]
    assert places(trace, "stream_sync") == [("solver.f90", 10, "advance")]
    assert Lack.SOURCE_LINES not in trace.info.lacks


@pytest.mark.parametrize("line", ["0", "'text'", "1 << 40"])
def test_a_row_with_no_usable_line_is_left_out(tmp_path, line):
    assert not places(
        without_backtraces(tmp_path, TABLE.format(kind="DATA", rows=AROUND_LAUNCHES.format(line=line))), "launch"
    )


@pytest.mark.parametrize(
    ("kernel", "place"),
    [
        ("__omp_offloading_fd02_1a2b3c_advance_l57", [(None, 57, "advance")]),
        ("__omp_offloading_31_18a8104__Z5saxpyfPfS_i_l9", [(None, 9, "saxpy")]),
        ("nvkernel_advance_F1L57_2", [(None, 57, "advance")]),
        ("filter_l2", []),
    ],
)
def test_an_openmp_target_region_is_placed_by_its_kernels_name(tmp_path, kernel, place):
    script = f"""INSERT INTO StringIds VALUES (900003, '{kernel}');
    UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET demangledName = 900003, shortName = 900003;"""
    assert places(without_backtraces(tmp_path, script), "launch") == place
