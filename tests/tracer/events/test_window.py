from overlapcheck.tracer.events.injected.window import CaptureWindow


def window_at(times, **settings):
    return CaptureWindow(now_ns=lambda: times[-1], **settings)


def test_the_duration_counts_from_the_end_of_the_delay():
    times, seen = [], []
    window = window_at(times, earliest_ns=100, duration_ns=50)
    for time_ns in (99, 140, 150, 120):
        times.append(time_ns)
        seen.append(window.is_open())
    assert seen == [False, True, False, False]


def test_instances_are_skipped_only_after_the_delay():
    times = [0]
    window = window_at(times, earliest_ns=100, range_name="step", skip=1, steps=1)
    assert not window.range_opened("step")
    times.append(100)
    assert [window.range_opened(name) for name in ("step", "other")] == [False, False]
    assert not window.is_open()
    assert window.range_opened("step")
    assert window.is_open()
    window.step_closed()
    assert not window.is_open()


def test_the_profiler_api_is_ignored_unless_asked_for():
    window = window_at([0])
    window.profiler_started()
    window.profiler_stopped()
    assert window.is_open()
