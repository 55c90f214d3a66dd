"""What must hold between the figures of any diagnosis. `docs/window.md` states them."""

import pytest

REPLAY_ERROR = 0.05
CLOCKS_MS = 0.02
"""The GPU's clock and the host's can disagree by this much."""


def at_most(smaller, larger, share=1e-6):
    return smaller <= larger * (1 + share) + 1e-5


def broken_invariants(diagnosis):
    """The names of those that do not hold."""
    if not diagnosis.window.instances:
        return []
    checks = [*_of_the_window(diagnosis), *_of_the_devices(diagnosis), *_of_the_prediction(diagnosis)]
    return [name for name, holds in checks if not holds]


def _of_the_window(diagnosis):
    window, path_ms = diagnosis.window, sum(diagnosis.critical_path_ms.values())
    yield "each instance has a time", len(window.elapsed_ms) == len(window.instance_ms) == window.instances
    yield "the mean is that of the steps", window.mean_ms == pytest.approx(sum(window.elapsed_ms) / window.instances)
    yield "the mean holds every instance", at_most(sum(window.instance_ms) / window.instances, window.mean_ms)
    yield "the critical path is as long as the step", path_ms == pytest.approx(window.mean_ms, abs=1e-6)


def _of_the_devices(diagnosis):
    total_ms = diagnosis.window.mean_ms * diagnosis.window.instances + CLOCKS_MS
    for device in diagnosis.devices:
        slack_ns = CLOCKS_MS * 1e6
        yield "a GPU's window is within the steps", at_most(device.window_ns / 1e6, total_ms, 0.001)
        yield "idle time is within the window", 0 <= device.idle_ns <= device.window_ns
        busy_ns = device.kernel_busy_ns + device.copy_busy_ns - device.overlap_ns
        yield "busy and idle time fit the window", at_most(busy_ns + device.idle_ns, device.window_ns + slack_ns, 0.001)
        yield "exposed communication is communication", device.exposed_communication_ns <= device.communication_ns
        for engine in device.engines:
            accounted_ns = engine.busy_ns + sum(engine.idle_ns.values())
            yield "an engine's time sums to the window", accounted_ns == pytest.approx(device.window_ns, abs=100)


def _of_the_prediction(diagnosis):
    window, floor = diagnosis.window, diagnosis.floor
    if window.predicted_mean_ms is None:
        return
    step_ms, floor_ms = window.mean_ms * (1 + REPLAY_ERROR), floor.time_ms if floor else 0
    yield "the fixes make nothing slower", at_most(window.predicted_mean_ms, step_ms)
    for predicted_ms, between in (
        (window.predicted_ms, window.predicted_range_ms),
        (window.predicted_mean_ms, window.predicted_mean_range_ms),
    ):
        low_ms, high_ms = between or (predicted_ms, predicted_ms)
        yield "a range holds its prediction", low_ms <= predicted_ms <= high_ms
        yield "no prediction is below the floor", at_most(floor_ms, low_ms)
    if diagnosis.plan:
        yield "the plan ends at the prediction", diagnosis.plan[-1].predicted_mean_ms == window.predicted_mean_ms
    for finding in diagnosis.findings:
        saving_ms = finding.saving_ms or 0
        low_ms, high_ms = finding.saving_range_ms or (saving_ms, saving_ms)
        yield "a range holds its saving", 0 <= low_ms <= saving_ms <= high_ms
        yield f"{finding.rule} saves less than the step", at_most(high_ms, step_ms)
        if finding.rule in ONLY_REMOVE_WAITING and len(diagnosis.devices) == 1:
            yield f"{finding.rule} saves no more than the idle time", at_most(saving_ms, _idle_ms(diagnosis))


ONLY_REMOVE_WAITING = {"early-sync", "broad-sync", "default-stream-barrier", "single-stream", "host-gap"}


def _idle_ms(diagnosis):
    """Of the busiest engine, in a step. Narrow kernels keep an engine busy and still leave room beside them."""
    window, (device,) = diagnosis.window, diagnosis.devices
    busiest_ms = max(engine.busy_ns for engine in device.engines) / 1e6 / window.instances
    occupied_ms = min(busiest_ms, diagnosis.floor.time_ms if diagnosis.floor else 0)
    return window.mean_ms * (1 + REPLAY_ERROR) - occupied_ms
