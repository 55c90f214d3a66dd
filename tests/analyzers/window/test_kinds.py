from looping import evaluate, run, train, window
from pins import pins
from tracebuilder import Program


def sizes(p):
    chosen = window(p)
    return [len(kind) for kind in (chosen, *chosen.other_kinds)]


def test_training_and_evaluation_under_one_name_are_judged_apart():
    for evaluations in (3, 9):
        p = Program()
        for number in p.steps(6 + evaluations):
            train(p) if number < 6 else evaluate(p)
        assert sizes(p) == [6, evaluations]
    assert "those with 24 kernels" in window(p).description


def test_a_step_that_does_more_now_and_then_is_of_the_same_kind():
    p = Program()
    for number in p.steps(12):
        evaluate(p), run(p, "extra", 20 * (number % 4 == 2))
    assert sizes(p) == [12]


@pins("window.OTHER_KIND_KERNEL_SHARE")
def test_another_kind_lacks_many_of_the_kernels():
    def with_kernels(later):
        p = Program()
        for number in p.steps(8):
            run(p, "model", 10 if number < 5 else later)
        return sizes(p)

    assert (with_kernels(8), with_kernels(5)) == ([8], [5, 3])


@pins("window.OTHER_KIND_SIZE_RATIO")
def test_other_matrix_products_make_another_kind_only_at_another_size():
    def with_size(ms):
        p = Program()
        for number in p.steps(12):
            run(p, "norm", 2, 0.01), run(p, *(("gemm_large", 3, ms) if number % 4 == 3 else ("gemm_small", 3, 1)))
        return sorted(sizes(p))

    assert (with_size(1.8), with_size(6)) == ([12], [3, 9])
