"""The remedy fits the line: its direction, its size, its framework and what is already set."""

import itertools
from functools import cache

import pytest
from pins import pins
from rulecases import model_of, proposals
from tracebuilder import Program, finding, raised

from overlapcheck.analyzers.proposals.examples import example
from overlapcheck.analyzers.proposals.proposals import Role
from overlapcheck.trace.kinds import Library


def program(body, code, library=Library.PYTORCH, **site):
    p = Program(library=library)
    for _ in p.steps():
        for _ in range(3):
            body(p)
    p.tables["sites"][0].update(code=code, **site)
    return p


def blocking_upload(p, **copy):
    p.upload(2, line=1, **{"pageable": True} | copy), p.sync(1, line=1), p.kernel(2), p.host(1)


def remedy(rule, p):
    return proposals(rule, model_of(p))[0].remedy


def test_a_data_loader_is_shown_only_where_there_is_one():
    loaded = remedy("pageable-copy", program(blocking_upload, "x = x.cuda()", excerpt="for x in loader:"))
    assert loaded.example == example("loader-pinning", Library.PYTORCH)
    assert loaded.suggestion.after == "x = x.cuda(non_blocking=True)"
    plain = remedy("pageable-copy", program(blocking_upload, "x = x.cuda()"))
    assert "DataLoader" not in plain.text + plain.example.code and "takes roughly" in plain.text


def test_what_is_pinned_already_is_not_pinned_again():
    found = remedy("blocking-copy", program(lambda p: blocking_upload(p, pageable=False), "x = x.cuda()"))
    assert "pinned already" in found.text and "pin_memory" not in found.example.code


@cache
def downloading(host_ms):
    def body(p):
        p.kernel(2), p.download(2, pageable=True, line=1), p.sync(1, line=1), p.host(host_ms)

    return model_of(program(body, "y = y.cpu()"))


@pins("rules.HOST_USE_NS")
def test_a_download_is_deferred_where_the_host_then_works_and_always_keeps_a_wait():
    for host_ms, name in ((0.4, "deferred-download"), (0.1, "pinned-download")):
        found = proposals("blocking-copy", downloading(host_ms))[0].remedy
        assert found.example == example(name, Library.PYTORCH) and found.suggestion is None
        assert "synchronize()" in found.example.code


def test_a_constant_is_made_once_with_no_stream_and_no_pinning():
    def body(p):
        p.upload(0.002, pageable=True, bytes=2, line=1), p.sync(1, line=1), p.host(0.5), p.kernel(1)

    diagnosis = program(body, "scale = torch.tensor([0.5], device='cuda')").diagnose()
    assert raised(diagnosis) == {"blocking-copy"}
    assert "make it once" in finding(diagnosis, "blocking-copy").fix


def test_findings_that_one_edit_mends_are_one_step_with_one_saving():
    def body(p):
        p.host(3), p.upload(4, pageable=True, line=1), p.sync(1, line=1), p.kernel(2)

    diagnosis = program(body, "x = x.cuda()").diagnose(ignore=frozenset({"single-stream"}))
    pinning, blocking = (finding(diagnosis, rule) for rule in ("pageable-copy", "blocking-copy"))
    assert pinning.fix == blocking.fix and pinning.shared_edit == blocking.shared_edit and len(diagnosis.plan) == 1
    won_ms = diagnosis.window.measured_ms - diagnosis.window.predicted_ms
    assert pinning.alone_ms == pinning.shared_edit.saving_ms == pytest.approx(won_ms, rel=0.01)


def launches(p):
    for _ in range(20):
        p.host(0.01), p.kernel(0.001, line=1)


@pytest.mark.parametrize(
    ("frame", "word"),
    [
        ("transformers.generation.utils.GenerationMixin.generate", 'cache_implementation="static"'),
        ("transformers.trainer.Trainer.train", "torch_compile=True"),
        ("lightning.pytorch.trainer.trainer.Trainer.fit", "torch.compile("),
        ("torch._dynamo.eval_frame.compile_wrapper", 'mode="reduce-overhead"'),
    ],
)
def test_a_framework_gets_its_own_option_and_no_capture(frame, word):
    code = remedy("launch-bound", program(launches, "run()", library_frame=frame)).example.code
    assert word in code and "CUDAGraph" not in code


def test_fortran_gets_directives_and_no_cpp():
    found = remedy("launch-bound", program(launches, "!$acc kernels", Library.CUDA, file="flow.f90"))
    assert found.example is None and "async" in found.text


def test_what_blocks_capture_is_listed_with_its_lines():
    def body(p):
        launches(p), p.item(line=7), p.upload(0.002, bytes=8, line=8), p.call("cuMemAlloc", line=9), launches(p)

    text = remedy("launch-bound", program(body, "step()")).text
    assert "the wait at program.py:7; the upload at program.py:8; the allocation or free at program.py:9" in text


def test_one_stream_is_not_told_that_more_make_it_slower():
    found = finding(program(launches, "step()").diagnose(), "launch-bound")
    assert found.group == "overhead" and "streams" not in found.fix


@pytest.mark.parametrize(
    ("code", "frame", "word"),
    [
        ("total += loss.item()", None, "Keep the value on the GPU"),
        ("if residual.item() < 1e-6:", None, "decides a branch"),
        ("mean = x[mask].mean()", None, "divide any mean"),
        ("trainer.train()", "transformers.trainer.Trainer.train", "logging_nan_inf_filter"),
        ("x = cp.linalg.solve(a, b)", "cupy.linalg._solve.solve", "waits inside"),
    ],
)
def test_a_read_is_advised_by_what_its_line_says(code, frame, word):
    p = program(lambda p: (p.kernel(1), p.item(line=1), p.host(0.5)), code, library_frame=frame)
    assert word in remedy("early-sync", p).text


def test_the_trainers_options_are_not_offered_for_a_wait_inside_its_model():
    def proposed(in_model):
        body = lambda p: (p.kernel(2, line=1), p.item(line=1), p.host(1))  # noqa: E731
        p = program(body, "trainer.train()", library_frame="transformers.trainer.Trainer.train", in_model=in_model)
        return proposals("early-sync", model_of(p))[0]

    assert "logging_nan_inf_filter" in proposed(False).remedy.text and proposed(False).role is Role.FIX
    assert "model's own code" in proposed(True).remedy.text and proposed(True).role is Role.OPTION


def test_a_device_wide_wait_for_a_timer_is_told_to_time_with_events():
    body = lambda p: (p.sync(line=1), p.chunk(1), p.chunk(2))  # noqa: E731
    timed = remedy("broad-sync", program(body, "torch.cuda.synchronize(); t = time.perf_counter()"))
    assert timed.example == example("event-timers", Library.PYTORCH)


def test_batches_that_only_share_their_buffer_on_the_gpu_are_pinned_and_need_no_ring():
    def advised(host_buffers):
        sources = itertools.cycle(range(1, host_buffers + 1))
        body = lambda p: blocking_upload(p, source=next(sources) << 32, destination=1 << 44)  # noqa: E731
        return remedy("pageable-copy", program(body, "inputs.copy_(batch)")).example

    assert advised(3) == example("pinned-upload", Library.PYTORCH)
    assert advised(1) == example("upload-ring", Library.PYTORCH)
