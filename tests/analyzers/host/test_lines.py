import pytest
from hostbuilder import TRAINER, SampledProgram, library, own, place
from pins import pins
from rulecases import model_of, proposals


def host_gap(body, steps=4, under=()):
    p = SampledProgram()
    for _ in p.steps(steps):
        body(p)
        p.trains(5, under)
    [proposal] = proposals("host-gap", model_of(p))
    return proposal


@pins("host.NAMED_LINE_SHARE")
def test_time_in_a_library_goes_to_the_users_line_and_specks_are_left_out():
    def body(p):
        p.runs(88, own(5, "prepare") + library("numpy/linalg.py", "svd"))
        p.runs(9, own(6, "prepare")), p.runs(3, own(7, "prepare"))

    frames = host_gap(body).host_frames
    assert [(frame.file, frame.line) for frame in frames] == [("program.py", 5), ("program.py", 6)]
    assert [frame.share for frame in frames] == pytest.approx([0.88, 0.09], abs=0.005)


SAVES = library("transformers/trainer.py", "_save_optimizer", 3300) + library("torch/serialization.py", "save")


@pins("host.LOOP_STEPS")
def test_under_a_line_that_runs_the_whole_loop_the_frameworks_line_is_named():
    found = host_gap(lambda p: p.runs(50, TRAINER + SAVES), under=TRAINER)
    assert place(found) == (90, "<module>")
    assert found.location.library_line == "transformers/trainer.py:3300 _save_optimizer"
    assert (found.host_frames[0].file, found.host_frames[0].line) == ("transformers/trainer.py", 3300)
    assert host_gap(lambda p: p.runs(50, TRAINER + SAVES), steps=1, under=TRAINER).host_frames[0].line == 90


@pins("host.TORN_HOLE_NS")
def test_a_torn_sample_is_bridged_and_a_long_hole_is_not():
    def share_before_the_hole(hole_ms):
        frames = host_gap(lambda p: (p.runs(4, own(5)), p.host(hole_ms), p.runs(4, own(6)))).host_frames
        return next(frame.share for frame in frames if frame.line == 5)

    assert share_before_the_hole(2) == pytest.approx(0.6, abs=0.01)
    assert share_before_the_hole(6) == pytest.approx(0.5, abs=0.01)


def test_pytorchs_decorator_does_not_hide_the_library_that_the_user_called():
    generate = own(9) + library("torch/utils/_contextlib.py", "decorate_context")
    generate += library("transformers/generation/utils.py", "_sample")
    proposal = host_gap(lambda p: p.runs(20, generate + library("torch/nn/functional.py", "softmax")), under=own(9))
    assert proposal.host_frames[0].function == "_sample"
