"""The step of real programs, against their own clocks."""

import folders
import pytest
from invariants import broken_invariants
from tracebuilder import raised

from overlapcheck.analyzers.diagnose import diagnose
from overlapcheck.analyzers.settings import Settings
from overlapcheck.analyzers.window.windows import select_window
from overlapcheck.reports.diagnosis.terminal import plain_text, terminal_report
from overlapcheck.tracer.load import load_trace


def judged(path):
    diagnosis = diagnose(load_trace(path))
    assert not broken_invariants(diagnosis)
    return diagnosis


def test_a_compiled_loop_is_judged_without_its_autotuning():
    diagnosis = judged(folders.DATA / "steps/compiled.octrace")
    assert (diagnosis.verdict, diagnosis.window.description) == ("healthy", 'range "step" × 24')
    assert diagnosis.window.mean_ms == pytest.approx(7.1, rel=0.01)
    assert "Left out:   11.1 s of start-up (57% of the GPU's work)" in plain_text(terminal_report(diagnosis))


def test_unmarked_matrix_products_are_healthy():
    assert judged(folders.DATA / "steps/unmarked_matmuls.octrace").verdict == "healthy"


def test_a_checkpoint_in_every_eighth_step_is_named_and_drawn():
    diagnosis = judged(folders.DATA / "steps/periodic.octrace")
    window, found = diagnosis.window, diagnosis.findings[0]
    assert (window.mean_ms, window.mean_ms - found.saving_ms) == pytest.approx((24.1, 2.8), rel=0.03)
    assert raised(diagnosis) == {"slow-steps"} and "torch.save" in found.location.code
    assert window.slowest % 8 == 3 and "▁▁▁█▁▁▁▁▁▁▁█▁▁▁▁▁▁▁█▁▁▁▁" in plain_text(terminal_report(diagnosis))


def test_a_jax_loop_is_found_after_xlas_autotuning():
    steps = select_window(load_trace(folders.DATA / "races/jax.octrace"), Settings())
    assert len(steps) >= 7 and steps.margins.startup_work_share > 0.99


@pytest.mark.all_traces
@pytest.mark.parametrize(
    ("file", "name", "mean_ms"),
    [
        ("recordings/everyday/finetune.octrace", "optimizer step", 250),
        ("recordings/everyday/ddp_slow_rank.octrace", "optimizer step", 86),
        ("recordings/everyday/gc_pause.octrace", 'range "step"', 46.6),
        ("recordings/everyday/edges_first.octrace", "repeating call sequence", 11.8),
        ("recordings/everyday/edges_three_streams.octrace", "repeating call sequence", 1.90),
        ("public/field/vllm-prefill.json.xz", 'range "execute_8192', 156.5),
        ("public/field/vllm-eager.json.xz", 'range "execute_context', 87),
        ("public/field/resnet-workers-4.json.xz", 'range "ProfilerStep"', 123),
        ("public/field/range-around-launch.sqlite.xz", "range", 0.105),
        ("public/field/dlrm-8-ranks/rank7.json.xz", 'range "ProfilerStep#10"', 12.5),
    ],
)
def test_shared_traces(shared, file, name, mean_ms):
    window = judged(shared / file).window
    assert window.name.startswith(name) and window.mean_ms == pytest.approx(mean_ms, rel=0.05)
