import pytest
from looping import evaluate, forward, run, step_ms, train, window
from pins import pins
from tracebuilder import Program

from overlapcheck.errors import OverlapcheckError

DECODE, PREFILL = "execute_context_0(0)_generation_{}({})", "execute_context_1({})_generation_0(0)"


def mark(p, name, start_ns, domain):
    row = {"pid": p.pid, "tid": p.tid, "name": name, "start_ns": start_ns, "end_ns": p.now, "domain": domain}
    p.tables["ranges"].append(row)


def serving():
    p = Program()
    for request in range(2):
        with p.range(PREFILL.format(500 + request)):
            forward(p, ms=0.5), p.sync()
        for token in range(10):
            with p.range(DECODE.format(token + 1, token + 1)):
                forward(p), p.sync()
    return p


def test_steps_after_autotuning_that_outweighs_them_are_the_window():
    p = Program()
    for trial in range(40):
        p.host(100), p.kernel(1, name=f"trial_{trial}")
    for _ in p.steps(6):
        p.kernel(1)
    chosen = window(p)
    assert chosen.description == 'range "step" × 6'
    assert chosen.margins.startup_work_share == pytest.approx(40 / 46, abs=0.01)


@pytest.mark.parametrize("name", [PREFILL.format(888), "ProfilerStep#6", "step[EXTEND bs=2]", "forward"])
def test_one_annotated_step_is_not_cut_into_layers(name):
    p = Program()
    with p.range(name):
        forward(p, layers=12), p.sync()
    assert window(p).description == f'range "{name}" × 1'


def test_one_range_around_many_tokens_is_cut_into_tokens():
    p = Program()
    with p.range("step"):
        for _ in range(8):
            forward(p, layers=6)
    assert window(p).description == "repeating call sequence × 7"


@pins(third=["window.NEAR_BEST_SHARE"])
def test_a_single_step_is_chosen_over_its_backward_pass():
    p = Program()
    with p.range("iteration"):
        run(p, "forward", 4)
        with p.range("backward"):
            run(p, "backward", 6)
    assert window(p).range == "iteration"


@pins(tripled=["window.NEAR_BEST_SHARE"])
def test_a_range_around_the_launch_alone_gives_way_to_the_one_around_it():
    p = Program()
    for _ in p.steps(5, "fusion", sync=False):
        p.host(0.1)
        with p.range("cuLaunchKernel"):
            p.kernel(0.001)
    assert window(p).range == "fusion"


@pins("window.BUSY_TO_COUNT_RATIO")
def test_a_range_needs_many_of_the_operations_as_well_as_most_of_the_time():
    def chosen(inside, outside):
        p = Program()
        for _ in range(4):
            run(p, "outside", outside, 0.01)
            with p.range("reduce"):
                run(p, "inside", inside, 5)
        return window(p).range

    assert (chosen(2, 2), chosen(1, 6)) == ("reduce", None)


def test_steps_are_chosen_over_their_epochs():
    p = Program()
    for _ in p.steps(3, "epoch"):
        for _ in p.steps(4, "train"):
            p.kernel(1)
    assert window(p).description == 'range "train" × 12'


@pytest.mark.parametrize(("name", "steps"), [("swarm_update", 4), ("WarmupPhase", 0), ("warm-up", 0), ("autotune", 0)])
def test_only_a_whole_word_makes_a_range_warm_up(name, steps):
    p = Program()
    for _ in p.steps(4, name):
        p.kernel(1)
    assert (window(p).range == name) == bool(steps)


@pins("window.WORK_BETWEEN_SHARE")
def test_ranges_with_work_between_them_reach_to_the_next():
    def remarks(between_ms):
        p = Program()
        for _ in range(12):
            with p.range("step"):
                run(p, "model", 4, 0.25), p.sync()
            p.upload(between_ms), p.sync()
        return window(p).remarks

    assert (remarks(0.02), remarks(0.07)) == ((), ("each up to the next",))


def test_ranges_that_take_turns_are_one_step():
    p = Program()
    for _ in range(6):
        for name in ("forward", "backward", "update"):
            with p.range(name):
                run(p, name, 4), p.sync()
    chosen = window(p)
    assert (chosen.description, chosen.other_kinds) == ('range "forward" × 5, each up to the next', ())
    assert step_ms(chosen) == pytest.approx(1.2, rel=0.05)


@pins("window.LEAST_KIND_SHARE")
def test_evaluation_is_another_kind_and_a_checkpoint_is_not():
    p = Program()
    for _ in range(2):
        for _ in p.steps(5, "train"):
            train(p)
        for _ in p.steps(2, "eval"):
            run(p, "layer", 8)
        with p.range("checkpoint"):
            run(p, "gather", 2), p.download(1)
    chosen = window(p)
    assert (chosen.range, [kind.description for kind in chosen.other_kinds]) == ("train", ['range "eval" × 4'])


def test_prefill_and_decode_are_told_apart_by_the_batch_shape():
    chosen = window(serving())
    assert chosen.description == 'range "execute_context_0(0)_generation_*(*)" × 20'
    assert [len(kind) for kind in chosen.other_kinds] == [2]
    assert len(window(serving(), range=chosen.range)) == 20
    assert len(window(serving(), kind=2)) == 2
    with pytest.raises(OverlapcheckError, match="has 2 kinds of step"):
        window(serving(), kind=3)


@pytest.mark.parametrize(
    ("pattern", "counts"),
    [("execute_*", [20, 2]), ("*_context_1(*", [2]), ("*generation_?(?)", [18, 2]), (r"generation_[1-3]\(", [6])],
)
def test_a_range_is_found_by_a_pattern(pattern, counts):
    chosen = window(serving(), range=pattern)
    assert [len(kind) for kind in (chosen, *chosen.other_kinds)] == counts


def test_brackets_in_a_pattern_are_literal_and_a_broken_one_is_explained():
    p = Program()
    for size in (8, 8, 4):
        with p.range(f"step[DECODE bs={size}]"):
            p.kernel(1), p.sync()
    assert len(window(p, range="step[DECODE *]")) == 3
    with pytest.raises(OverlapcheckError, match=r'no range named "prefill\[\*"'):
        window(p, range="prefill[*")


def test_optimizer_annotations_end_the_steps():
    p = Program()
    for _ in range(5):
        forward(p), forward(p)
        with p.range("Optimizer.step#SGD.step"):
            p.kernel(0.1, name="update"), p.sync()
    assert window(p).description == "optimizer step × 4"


@pytest.mark.parametrize(
    ("domain", "marked", "name"),
    [
        ("overlapcheck.step", False, "train.py:12"),
        ("overlapcheck.step", True, 'range "outer"'),
        ("overlapcheck.step-at", True, "train.py:12"),
    ],
)
def test_observed_steps_yield_to_the_users_ranges_unless_asked_for(domain, marked, name):
    p = Program()
    for _ in range(3):
        outer_ns = p.now
        for _ in range(2):
            start_ns = p.now
            evaluate(p), mark(p, "train.py:12", start_ns, domain)
        if marked:
            mark(p, "outer", outer_ns, None)
    assert window(p).name == name
