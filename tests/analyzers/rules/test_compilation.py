import pytest
from hostbuilder import SampledProgram, library, own, place
from rulecases import model_of, proposals
from tracebuilder import finding, raised

CALL = own(21, code="loss = model(batch)")
DYNAMO = CALL + library("torch/_dynamo/convert_frame.py", "_compile")
XLA = CALL + library("jax/_src/compiler.py", "backend_compile_and_load")


def compiling(steps, stack=DYNAMO):
    p = SampledProgram()
    for step in p.steps(10):
        if step in steps:
            p.runs(300, stack)
            p.call("cuModuleLoadData", ms=2)
        p.trains(5)
    return p


@pytest.mark.parametrize(("stack", "advice"), [(DYNAMO, "dynamic=True"), (XLA, "jax.jit")])
def test_compiling_in_the_loop_is_named_in_the_compilers_own_terms(stack, advice):
    diagnosis = compiling({3, 5, 8}, stack).diagnose(range="step")
    found = finding(diagnosis, "compilation")
    assert (raised(diagnosis), place(found), advice in found.fix) == ({"compilation"}, (21, "<module>"), True)
    assert "in 3 of 10 steps, for 300 ms each" in found.message
    assert found.saving_ms == pytest.approx(0.3 * 302, rel=0.01)


def test_compiling_at_start_up_is_no_finding():
    assert not proposals("compilation", model_of(compiling({0, 1, 2})))
    assert not proposals("compilation", model_of(compiling({5})))


def test_a_users_function_called_compile_is_no_compiler():
    assert not proposals("compilation", model_of(compiling({3, 5, 8}, own(5, "_compile"))))
