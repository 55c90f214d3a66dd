import pytest
from pins import pins
from policy_programs import MIB, OTHER_TABLE, TABLE, PolicyProgram


def the_note(program):
    (found,) = program.findings("l2-policy")
    assert (found.severity, found.saving_ms) == ("note", None)
    assert "cannot price" in found.message
    return found


def quiet(program):
    return not program.findings("l2-policy")


def with_window(mib, ratio=1.0, program=None, **more):
    program = program or PolicyProgram()
    program.window(mib, ratio, line=7, **more)
    return program.work()


def test_no_set_aside():
    found = the_note(with_window(8, program=PolicyProgram(0)))
    assert "set-aside is 0" in found.message and "Set aside 8 MiB" in found.fix
    assert (found.location.line, len(found.evidence.ops)) == (7, 1)


@pins("rules.ADVISED_SET_ASIDE_SHARE")
def test_no_set_aside_and_more_than_the_gpu_can_give():
    assert "hit ratio of 0.25" in the_note(with_window(60, program=PolicyProgram(0))).fix


def test_the_set_aside_counts_as_it_is_when_the_kernels_run():
    program = PolicyProgram(0)
    program.window(8)
    program.set_aside(8)
    assert quiet(program.work())


def test_a_streaming_window_needs_no_set_aside():
    assert quiet(with_window(100, program=PolicyProgram(0), persisting=False))


@pytest.mark.parametrize(("mib", "ratio", "advice"), [(64, 1, "0.25."), (48, 0.9, "0.33."), (20, 1, "0.8.")])
def test_a_window_above_the_set_aside_gets_its_ratio(mib, ratio, advice):
    assert f"hit ratio of {advice}" in the_note(with_window(mib, ratio)).fix


@pytest.mark.parametrize(("mib", "ratio"), [(16, 1), (64, 0.25), (48, 0.333334), (100, 0)])
def test_a_window_that_fits_is_left_alone(mib, ratio):
    assert quiet(with_window(mib, ratio))


def test_a_window_that_no_kernel_runs_under_is_left_alone():
    assert quiet(with_window(64, stream=2))
    replaced = PolicyProgram()
    replaced.window(64)
    assert quiet(with_window(16, program=replaced))


@pytest.mark.parametrize(("stream_mib", "launch_mib", "count"), [(8, 64, 1), (64, 8, 0)])
def test_a_launch_overrides_its_stream(stream_mib, launch_mib, count):
    program = PolicyProgram()
    program.window(stream_mib)
    for _ in program.steps():
        program.window(launch_mib, of=program.kernel(1, line=9))
    assert [found.location.line for found in program.findings("l2-policy")] == [9] * count


@pytest.mark.parametrize(
    ("scope", "captured", "count"), [("graph_node", False, 1), ("stream", True, 1), ("stream", False, 0)]
)
def test_a_graph_keeps_the_windows_of_its_nodes_and_its_capture(scope, captured, count):
    program = PolicyProgram()
    program.window(64, scope=scope)
    if captured:
        program.call("cuLaunchKernel", kind="captured")
    for _ in program.steps():
        program.op("cuGraphLaunch", "kernel", 1, 1, "compute", name="node")
    assert len(program.findings("l2-policy")) == count


def two_streams(first_mib, second_mib, together=True, address=OTHER_TABLE):
    program = PolicyProgram()
    program.window(first_mib, stream=1), program.window(second_mib, stream=2, address=address)
    for _ in program.steps():
        program.kernel(1, 1, narrow=True)
        if not together:
            program.sync()
        program.kernel(1, 2, narrow=True)
    return program


def test_concurrent_windows_get_their_shares():
    found = the_note(two_streams(24, 8))
    assert "stream 1 gets 12 MiB with hit ratio 0.5; stream 2 gets 4 MiB with hit ratio 0.5" in found.fix


def test_windows_that_fit_together_take_turns_or_share_their_data_are_left_alone():
    assert quiet(two_streams(8, 8))
    assert quiet(two_streams(16, 16, together=False))
    assert quiet(two_streams(16, 16, address=TABLE))


def test_an_oversized_window_is_reported_as_refused_and_changes_nothing():
    found = the_note(with_window(256, result=1))
    assert "maximum of 128 MiB, so CUDA refused it" in found.message and str(128 * MIB) in found.fix
    assert quiet(with_window(128, 0.1))


def after_a_window(release=None, later="other"):
    program = PolicyProgram()
    program.window(8, line=7)
    program.kernel(1), program.sync(), program.window(0, 0)
    if release:
        release(program)
    return program.work(later)


def test_lines_that_persist_into_unrelated_work():
    found = the_note(after_a_window())
    assert "8 MiB" in found.message and "cudaCtxResetPersistingL2Cache" in found.fix and found.location.line == 7


@pytest.mark.parametrize(
    "release", [PolicyProgram.reset, lambda p: p.set_aside(0), lambda p: p.window(8, persisting=False)]
)
def test_each_way_to_release_the_lines(release):
    assert quiet(after_a_window(release))


def test_kernels_that_alternate_with_the_window_are_what_it_is_for():
    program = PolicyProgram()
    for _ in program.steps():
        program.window(8, of=program.kernel(1))
        program.kernel(5, name="streaming")
    assert quiet(program)
    assert quiet(after_a_window(later="work"))


@pytest.mark.parametrize(("allocated_mib", "count"), [([12], 1), ([12, 512], 0), ([], 0)])
def test_data_that_fits_in_l2_anyway(allocated_mib, count):
    program = with_window(8)
    for mib in allocated_mib:
        program.policy(None, "allocated", "context", bytes=mib * MIB)
    assert ["fits in the 50 MiB" in found.message for found in program.findings("l2-policy")] == [True] * count


def test_mig_voids_the_window():
    assert "MIG" in the_note(with_window(8, program=PolicyProgram(0, sharing="mig"))).message
    assert quiet(PolicyProgram(0, sharing="mig").work())


def test_mps_fixes_the_set_aside():
    assert "MPS server" in the_note(with_window(8, program=PolicyProgram(0, sharing="mps"))).fix
    asking = PolicyProgram(sharing="mps")
    asking.set_aside(16, line=3)
    assert the_note(with_window(8, program=asking)).location.line == 3
    assert quiet(with_window(8, program=PolicyProgram(sharing="mps")))


def test_processes_do_not_share_windows():
    program = PolicyProgram()
    program.window(64)
    program.pid = 2
    assert quiet(program.work())


def test_a_larger_set_aside_is_offered_while_it_leaves_room_for_other_data():
    assert "0.4, or raise the set-aside to 10 MiB" in the_note(with_window(10, program=PolicyProgram(4))).fix


@pins("rules.ABOVE_SET_ASIDE_RATIO")
def test_a_rounded_hit_ratio_still_fits():
    assert quiet(with_window(48, 0.334)) and not quiet(with_window(48, 0.4))


@pins("rules.SURELY_FITS_L2_SHARE")
def test_data_near_the_size_of_l2_may_not_fit():
    for mib, fits in ((20, True), (40, False)):
        program = with_window(8)
        program.policy(None, "allocated", "context", bytes=mib * MIB)
        assert quiet(program) != fits


@pins("rules.UNRELATED_KERNELS_SHARE")
def test_a_little_unrelated_work_needs_no_reset():
    for unrelated_ms, harmless in ((5, True), (20, False)):
        program = PolicyProgram()
        program.window(8)
        for _ in program.steps(1):
            program.kernel(100 - unrelated_ms), program.sync(), program.window(0, 0)
            program.kernel(unrelated_ms, name="other")
        assert quiet(program) == harmless
