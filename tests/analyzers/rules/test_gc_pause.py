import pytest
from hostbuilder import FETCH, GET_ITEM, NEXT, SampledProgram, own, place
from pins import pins
from rulecases import model_of, proposals, time_ms
from tracebuilder import finding, raised


def collecting(ms, stack, every=1, generation=2):
    p = SampledProgram()
    for step in p.steps(12):
        if step % every == every - 1:
            p.collects(ms, stack, generation)
        p.trains(5)
    return p


def test_a_collect_in_the_loop_is_named_and_goes():
    diagnosis = collecting(50, own(33, code="gc.collect()")).diagnose()
    found = finding(diagnosis, "gc-pause")
    assert (raised(diagnosis), place(found)) == ({"gc-pause"}, (33, "<module>"))
    assert found.fix.startswith("Take `gc.collect()` out")
    assert found.saving_ms == pytest.approx(50, rel=0.02)


def test_automatic_collections_in_some_steps_count_in_full_even_inside_a_loader():
    diagnosis = collecting(100, own(28) + NEXT + FETCH + GET_ITEM, every=4).diagnose()
    found = finding(diagnosis, "gc-pause")
    assert (raised(diagnosis), "gc.freeze()" in found.fix) == ({"gc-pause"}, True)
    assert "100 ms, 3 times in 12 steps" in found.message
    assert found.saving_ms == pytest.approx(25, rel=0.02)


@pins("host.LONG_COLLECTION_NS")
def test_collections_of_young_objects_are_left_alone():
    assert proposals("gc-pause", model_of(collecting(4, own(9), generation=1)))
    assert not proposals("gc-pause", model_of(collecting(0.8, own(9), generation=1)))


@pytest.mark.parametrize(("code", "generation"), [("gc.collect()", 2), ("gc.collect(0)", 0), ("rows = []", 2)])
def test_a_short_collection_goes_if_it_is_full_or_asked_for(code, generation):
    found = finding(collecting(1.5, own(9, code=code), generation=generation).diagnose(), "gc-pause")
    assert found.saving_ms == pytest.approx(1.5, rel=0.05)


@pins("host.COOLING_PAUSE_NS", "host.COLD_HOST_NS", "host.WARM_HOST_RATIO")
def test_launches_after_a_long_pause_are_slow_until_the_caches_are_warm():
    def launching_ms(pause_ms):
        p = SampledProgram(call_ms=0.02)
        for _ in p.steps():
            p.runs(pause_ms, own(33) + NEXT + FETCH) if pause_ms < 2 else p.collects(pause_ms, own(33))
            for _ in range(200):
                p.host(0.03), p.kernel(0.001)
        return time_ms("data-loading" if pause_ms < 2 else "gc-pause", model_of(p))

    assert launching_ms(4) == pytest.approx(10 - 0.75, abs=0.2)
    assert launching_ms(1.8) == pytest.approx(10 + 0.9, abs=0.2)  # with the receipt of a batch


def test_a_sample_of_a_collection_is_not_charged_to_the_launches_beside_it():
    p, collects = SampledProgram(call_ms=0.01), own(33, code="gc.collect()")
    for _ in p.steps():
        p.seen(0.6, own(20))
        for launch in range(40):
            if launch == 20:
                p.seen(0.6, collects)  # a sample stands for a millisecond around it
            p.host(0.02), p.kernel(0.001)
        p.collects(1.5, collects)
        rest = p.tables["samples"].pop()
        p.tables["samples"][-1]["end_ns"] = rest["end_ns"]
    assert [frame.line for frame in finding(p.diagnose(), "launch-bound").host_frames] == [20]
