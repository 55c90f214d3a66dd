import pytest
from looping import evaluate, forward, run, step_ms, train, window
from pins import pins
from tracebuilder import Program


@pins("window.FEWEST_STEPS")
def test_it_takes_three_passes_to_make_a_loop():
    def inferred(passes):
        p = Program()
        for _ in range(passes):
            p.chunk(), p.sync()
        return window(p).inferred

    assert (inferred(2), inferred(3)) == (False, True)


def test_the_step_is_the_optimizers_and_not_the_loggers_or_a_micro_batch():
    p = Program()
    for step in range(12):
        for _ in range(4):
            evaluate(p)
        p.kernel(0.1, name="void multi_tensor_apply_kernel<FusedAdam>", line=3)
        if step % 4 == 3:
            run(p, "norm", 6), p.item(line=9)
    chosen = window(p)
    assert chosen.name == "optimizer step"
    assert chosen.step.startswith("4 uploads, 45 kernels")
    assert len(chosen) >= 10


@pytest.mark.parametrize("name", ["madam_kernel", "lambda_wrapper", "adamantium"])
def test_a_name_that_only_contains_an_optimizers_is_none(name):
    p = Program()
    for _ in range(5):
        evaluate(p), p.kernel(0.1, name=name)
    assert window(p).name == "repeating call sequence"


@pins("window.CHORE_KERNEL_SHARE")
def test_a_loop_that_only_adds_logging_is_not_the_step():
    def steps(added_kernels):
        p = Program()
        for _ in range(3):
            for _ in range(8):
                evaluate(p)
            run(p, "extra", added_kernels), p.download(0.1, bytes=999), p.sync()
        return len(window(p))

    assert steps(1) > 20 and steps(4) <= 3


def test_a_step_begins_where_its_input_enters():
    p = Program()
    for _ in range(5):
        p.upload(1)
        for _ in range(6):
            run(p, "layer", 8)
        p.item()
    assert len(window(p)) == 4


def test_equal_matrix_products_are_a_loop():
    p = Program()
    p.kernel(0.1, name="random"), p.host(100)
    for _ in range(30):
        p.memset(1), p.kernel(1, name="gemm")
    assert len(window(p)) == 29


def test_a_script_of_short_phases_is_judged_whole():
    p = Program()
    for _ in range(50):
        run(p, "add", 2, 0.3)
    for copy in (p.upload, p.download):
        for _ in range(5):
            copy(2), p.sync(1)
    assert window(p).description == "first submission to last GPU operation"


def test_chunks_that_rotate_over_streams_are_one_step_each():
    p = Program()
    for image in range(18):
        p.chunk(1 + image % 3)
    assert len(window(p)) in (17, 18)


def test_a_loop_is_found_although_no_call_occurs_just_once_in_it():
    p = Program()
    for _ in range(6):
        for name in "aabbabcbccac":
            p.kernel(1, name=name)
    chosen = window(p)
    assert len(chosen) >= 4 and chosen.step == "12 kernels"


@pins("window.PASS_LENGTH_SHARE")
def test_passes_may_differ_a_little():
    def inferred(spread):
        p = Program()
        for step in range(9):
            p.upload(1), run(p, "fixed", 4)
            for _ in range(24 + spread * (step % 3 - 1)):
                p.kernel(0.1, name=f"shape_{step}")
            p.item()
        return len(window(p))

    assert (inferred(2), inferred(7)) == (7, 1)


@pins("window.LOOP_BUSY_SHARE")
def test_a_loop_needs_most_of_the_gpus_time():
    def inferred(other_ms):
        p = Program()
        for _ in range(5):
            run(p, "solve", 3, 1)
        run(p, "other", 20, other_ms / 20)
        return window(p).inferred

    assert (inferred(5), inferred(35)) == (True, False)


@pins("window.LOOP_CALL_SHARE")
def test_or_nearly_all_of_the_calls():
    def inferred(other_calls):
        p = Program()
        for _ in range(10):
            run(p, "solve", 3, 0.01)
        run(p, "other", other_calls, 10)
        return window(p).inferred

    assert (inferred(3), inferred(30)) == (True, False)


@pins("window.START_UP_PAUSE_NS")
def test_a_short_loop_after_long_pauses_is_the_program():
    def inferred(pause_ms):
        p = Program()
        for size in range(20):
            p.upload(1, bytes=size + 1), p.host(pause_ms)
        for _ in range(4):
            run(p, "solve", 3, 0.1)
        return window(p).inferred

    assert (inferred(40), inferred(10)) == (True, False)


@pins("window.AUTOTUNING_PARTS")
def test_the_loop_after_autotuning_is_the_program_and_the_one_after_training_is_not():
    def ends_with_main_loop(loads_at):
        p = Program()
        for number in range(36):
            if number in loads_at:
                p.call("cuModuleLoadData")
            p.memset(1), p.kernel(1, name="trial"), p.sync(1)
        for _ in range(5):
            run(p, "model", 3), p.sync()
        return len(window(p)) < 10

    assert ends_with_main_loop({1, 8, 14, 20, 26, 32}) and not ends_with_main_loop({1, 32})


@pins("window.RICH_PASS_CALLS")
def test_two_real_loops_are_two_kinds_of_step():
    def kinds(kernels):
        p = Program()
        for name in ("fit", "predict"):
            for _ in range(6):
                run(p, name, kernels), p.sync(line=len(name))
        chosen = window(p)
        return 1 + len(chosen.other_kinds) if chosen.inferred else 0

    assert (kinds(10), kinds(2)) == (2, 0)


def test_evaluation_after_training_is_judged_apart():
    p = Program()
    for _ in range(8):
        train(p)
    for _ in range(8):
        evaluate(p)
    chosen = window(p)
    assert (chosen.name, step_ms(chosen)) == ("optimizer step", pytest.approx(2.5, rel=0.05))
    assert [step_ms(kind) for kind in chosen.other_kinds] == [pytest.approx(1.2, rel=0.05)]


def test_evaluation_in_every_fourth_step_stays_in_the_window():
    p = Program()
    for step in range(16):
        train(p)
        for _ in range(6 * (step % 4 == 1)):
            forward(p)
    chosen = window(p)
    assert (chosen.name, chosen.other_kinds) == ("optimizer step", ()) and len(chosen) >= 13


def test_one_step_is_told_by_its_work_and_lines():
    p = Program()
    for _ in range(5):
        p.upload(1, line=11), run(p, "filter", 3, line=12), p.item(line=17)
    assert window(p).step == "1 upload, 3 kernels and 1 download, from program.py:11-17"


def test_a_replayed_graph_is_the_step_and_the_prefill_another_kind():
    p = Program()
    for _ in range(4):
        p.upload(0.01), forward(p)
        for _ in range(12):
            p.op("cuGraphLaunch", "graph", 1, 1, "compute", name="embed")
        p.item()
    chosen = window(p)
    assert (chosen.name, [len(kind) for kind in chosen.other_kinds]) == ("graph launch", [3])
