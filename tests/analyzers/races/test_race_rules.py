from dataclasses import replace

import pytest
from racebuilder import MIB, Pass, lines, rules

from overlapcheck.trace.kinds import Library


def only(p):
    (found,) = p.diagnose().findings
    return found


def role_streams(edges, steps=3, **options):
    p = Pass(**options)
    chunks = [(p.pinned(line=1), p.alloc(line=2), p.pinned(line=3)) for _ in range(4)]
    for _ in p.steps(steps):
        for source, device, result in chunks:
            p.send(device, source, 1, line=10)
            if edges:
                p.edge(1, 2)
            p.kernel(2, writes=[device], stream=2, line=11)
            if edges:
                p.edge(2, 3)
            p.fetch(device, result, 3, line=12)
    return p


def test_each_missing_edge_is_one_finding_with_both_accesses_and_the_allocation():
    first, second = role_streams(False, library=Library.PYCUDA).diagnose().findings
    assert lines(first) == {"first access": 10, "second access": 11, "allocation": 2}
    assert lines(second) == {"first access": 11, "second access": 12, "allocation": 2}
    assert [party.stream for party in first.participants] == [1, 2, None]
    assert (first.severity, first.confidence, first.count, first.location.line) == ("error", "proven", 12, 11)
    assert first.fix == (
        "Record an event on stream 1 after the upload at program.py:10, "
        "and make stream 2 wait for it before the kernel at program.py:11."
    )
    assert "wait_for_event" in first.example
    assert rules(role_streams(True)) == []


def test_one_wait_mends_several_inputs_and_consumers():
    p = Pass()
    a, b = p.alloc(), p.alloc()
    p.kernel(writes=[a], stream=0, line=1), p.kernel(writes=[b], stream=0, line=2)
    p.kernel(reads=[a], stream=1, line=3), p.kernel(reads=[b], stream=1, line=4)
    found = only(p)
    assert "after the kernel at program.py:2" in found.fix and "before the kernel at program.py:3" in found.fix
    assert {place.line for place in found.also_at} == {2, 4}


def test_a_loop_that_races_both_ways_is_one_finding():
    p = Pass()
    x, source = p.alloc(), p.pinned()
    for _ in range(3):
        p.send(x, source, 1, line=1), p.kernel(reads=[x], stream=2, line=2)
    assert "The next upload must wait" in only(p).fix


@pytest.mark.parametrize(("parts", "confidence"), [(1, "proven"), (2, "likely")])
def test_a_pointer_is_proven_only_where_all_it_can_reach_is_written(parts, confidence):
    p = Pass()
    x = p.alloc().part(0, parts)
    p.send(x, p.pinned(), 1), p.kernel(reads=[x], stream=2)
    found = only(p)
    assert found.confidence == confidence and bool(found.assumptions) == (confidence == "likely")


def test_a_change_that_begins_after_its_pointer_still_meets_the_reader():
    p = Pass()
    x = p.alloc()
    p.access(p.kernel(stream=1), "write", replace(x, address=x.address + 4, bytes=x.bytes - 4), pointer=x.address)
    p.kernel(reads=[x], stream=2)
    assert rules(p) == ["missing-edge"]


def test_a_pointer_does_not_reach_other_data_in_its_heap():
    p = Pass()
    heap = p.alloc()
    p.send(heap.part(5, 8), p.pinned(), 1), p.kernel(reads=[heap.part(1, 8)], stream=2)
    assert rules(p) == []


def test_a_word_that_may_be_no_pointer_raises_nothing():
    p = Pass()
    x = p.alloc()
    p.kernel(writes=[x], stream=1)
    p.access(p.kernel(stream=2), "unknown", x, exact=False)
    assert rules(p) == []


@pytest.mark.parametrize("by_offset", [False, True])
def test_shared_weights_and_disjoint_slices_are_clean(by_offset):
    p = Pass()
    weights, data, out, host = p.alloc(), p.alloc(), p.alloc(), p.pinned()
    p.send(weights, host, blocking=True)
    for _ in p.steps(2):
        for n in range(4):
            p.send(data.part(n, 4), host.part(n, 4), n + 1, line=1)
            op = p.kernel(reads=[weights, data if by_offset else data.part(n, 4)], stream=n + 1, line=2)
            p.access(op, "write", out.part(n, 4), pointer=(out if by_offset else out.part(n, 4)).address)
            p.fetch(out.part(n, 4), host.part(n, 4), n + 1, line=3)
    assert rules(p) == []


def test_a_consumer_of_the_whole_block_needs_every_slice():
    p = Pass()
    data, host = p.alloc(), p.pinned()
    for n in range(4):
        p.send(data.part(n, 4), host.part(n, 4), n + 1, line=1)
    p.kernel(reads=[data], stream=1, line=2)
    found = only(p)
    assert found.confidence == "likely" and "Do the same for" in found.fix


def test_a_halo_beside_a_kernel_on_the_interior_is_only_a_note():
    p = Pass()
    grid, host = p.alloc(), p.pinned()
    p.send(grid, host, blocking=True)
    p.send(grid.part(0, 512), host.part(0, 512), 2), p.kernel(reads=[grid], stream=1)
    assert only(p).severity == "note"


@pytest.mark.parametrize(("shift", "expected"), [(256, []), (255, ["missing-edge"]), (1024, ["missing-edge"])])
def test_pitched_copies_conflict_by_their_rows(shift, expected):
    p = Pass()
    image = p.alloc()
    for stream, offset in ((1, 0), (2, shift)):
        columns = replace(image, address=image.address + offset, bytes=256)
        p.access(p.upload(1, stream), "write", columns, rows=100, pitch=1024)
    assert rules(p) == expected


@pytest.mark.parametrize("guard", ["event", "poll", None])
def test_a_ring_is_clean_while_it_is_guarded(guard):
    p = Pass()
    slots, source = [p.alloc(), p.alloc()], p.pinned()
    for n in range(6):
        if guard == "event":
            p.wait(1, 1 + n % 2, line=1)
        elif guard == "poll":
            p.call("cuEventQuery", event=1 + n % 2, result=600), p.call("cuEventQuery", event=1 + n % 2)
        p.send(slots[n % 2], source, 1, line=2)
        p.record(3, 1, line=3), p.wait(2, 3, line=4)
        p.kernel(reads=[slots[n % 2]], stream=2, line=5)
        p.record(1 + n % 2, 2, line=6)
    assert rules(p) == ([] if guard else ["missing-edge"])


def test_a_ring_without_its_forward_edge_has_not_misused_its_events():
    p = Pass()
    slots, source = [p.alloc(), p.alloc()], p.pinned()
    for n in range(6):
        p.wait(1, 1 + n % 2, line=1)
        p.send(slots[n % 2], source, 1, line=2), p.kernel(writes=[slots[n % 2]], stream=2, line=5)
        p.record(1 + n % 2, 2, line=6)
    assert rules(p) == ["missing-edge"]


@pytest.mark.parametrize("waits_for", [1, 2])
def test_the_host_reads_a_download(waits_for):
    p = Pass(library=Library.PYTORCH)
    result = p.pinned(line=1)
    p.fetch(p.alloc(), result, 1, line=2)
    p.sync(waits_for), p.host(50), p.touch(result, line=3)
    if waits_for == 1:
        assert rules(p) == []
        return
    found = only(p)
    assert (found.rule, found.confidence, found.location.line) == ("host-race", "proven", 3)
    assert lines(found) == {"first access": 2, "second access": 3, "allocation": 1}


@pytest.mark.parametrize(("mode", "expected"), [("write", ["host-race"]), ("read", [])])
def test_the_host_refills_a_staging_buffer(mode, expected):
    p = Pass()
    staging = p.pinned()
    for _ in range(3):
        p.touch(staging, mode, line=1), p.send(p.alloc(), staging, line=2)
    assert rules(p) == expected


@pytest.mark.parametrize("waits", [True, False])
def test_a_worker_thread_of_a_library_touches_the_buffer(waits):
    p = Pass()
    result = p.pinned()
    p.fetch(p.alloc(), result, line=2)
    if waits:
        p.sync(1)
    with p.thread(5):
        p.touch(result)
    assert rules(p) == ([] if waits else ["host-race"]) and "Undecided" not in p.diagnose().safety.summary


def dropped_tensor(before_free=None, before_reuse=None, reuse="same"):
    p = Pass(library=Library.PYTORCH)
    pool = {"allocator": "pytorch", "stream": 0}
    x = p.alloc(**pool, at=p.alloc(8 * MIB), line=1)
    p.kernel(writes=[x], stream=0, line=1)
    p.edge(0, 1), p.kernel(reads=[x], stream=1, line=2)
    if before_free:
        before_free(p)
    p.free(x, line=3)
    if before_reuse:
        before_reuse(p)
    y = [p.alloc(**pool, at=x if reuse == "same" else None, line=4)] if reuse else []
    p.kernel(writes=y, stream=0, line=4)
    return p


def test_a_dropped_tensor_is_reused_under_a_side_stream():
    found = only(dropped_tensor())
    assert (found.rule, found.severity, found.location.line) == ("buffer-lifetime", "error", 3)
    assert lines(found) == {"first access": 2, "second access": 4, "allocation": 1, "free": 3, "reuse": 4}
    assert "record_stream" in found.fix


def test_record_stream_or_a_wait_before_the_reuse_is_clean():
    assert rules(dropped_tensor(lambda p: (p.record(5, 1), p.call("cuEventQuery", event=5)))) == []
    assert rules(dropped_tensor(before_reuse=lambda p: p.edge(1, 0))) == []


@pytest.mark.parametrize(("reuse", "severity"), [("other", "error"), (None, "note")])
def test_a_pool_that_did_not_reuse_the_block_could_have(reuse, severity):
    found = only(dropped_tensor(reuse=reuse))
    assert (found.rule, found.severity, found.confidence) == ("buffer-lifetime", severity, "likely")


def test_a_kernel_is_given_freed_memory():
    p = Pass()
    x = p.alloc(line=1)
    p.free(x, line=2), p.kernel(reads=[x], line=3)
    assert lines(only(p)) == {"access": 3, "allocation": 1, "free": 2}


@pytest.mark.parametrize("one_block", [False, True])
@pytest.mark.parametrize("events", [(1, 1, 1), (1, 2, 3)])
def test_one_event_is_recorded_on_three_streams(events, one_block):
    p = Pass()
    whole = p.alloc(3 * MIB)
    parts = [whole.part(n, 3) if one_block else p.alloc() for n in range(3)]
    for _ in p.steps():
        for stream, (part, event) in enumerate(zip(parts, events, strict=True), 1):
            p.kernel(writes=[part], stream=stream, line=stream), p.record(event, stream, line=5)
        for event in set(events):
            p.wait(4, event, line=6)
        p.kernel(reads=[whole] if one_block else parts, stream=4, line=7)
    if len(set(events)) == 3:
        assert rules(p) == []
        return
    found = only(p)
    assert (found.rule, found.location.line, lines(found)["record"]) == ("event-misuse", 6, 5)
    assert "separate event" in found.fix


@pytest.mark.parametrize("order", ["wpre", "pwre", "pwer", "wepr", "prwe"])
def test_a_wait_comes_before_the_record(order):
    p = Pass()
    x = p.alloc()
    steps = {
        "p": lambda: p.kernel(writes=[x], stream=1, line=1),
        "r": lambda: p.record(1, 1, line=2),
        "w": lambda: p.wait(2, 1, line=3),
        "e": lambda: p.kernel(reads=[x], stream=2, line=4),
    }
    for _ in p.steps():
        for step in order:
            steps[step]()
    assert [(f.rule, f.location.line) for f in p.diagnose().findings] == [("event-misuse", 3)] * (order != "prwe")


def test_the_host_waits_for_an_event_before_its_record():
    p = Pass()
    result = p.pinned()
    p.fetch(p.alloc(), result), p.sync(event=1), p.touch(result), p.record(1, 1)
    assert rules(p) == ["event-misuse"]


def test_recording_again_without_a_wait_is_harmless_where_nothing_races():
    p = Pass()
    x = p.alloc()
    p.record(1, 3), p.kernel(writes=[x], stream=1), p.record(1, 1), p.record(1, 1), p.wait(2, 1)
    p.kernel(reads=[x], stream=2)
    assert rules(p) == []


def test_a_race_pass_alone_has_no_times():
    diagnosis = role_streams(True).diagnose()
    assert (diagnosis.verdict, diagnosis.timeline, diagnosis.window.measured_ms) == ("healthy", None, None)
    assert diagnosis.safety.checked and diagnosis.safety.summary.startswith("No race found")


@pytest.mark.parametrize("edges", [True, False])
def test_dropped_records_withhold_the_verdict(edges):
    diagnosis = role_streams(edges, dropped_records=3).diagnose()
    assert (diagnosis.verdict, diagnosis.findings, diagnosis.safety.checked) == ("inconclusive", (), False)
    assert role_streams(True).both_runs(dropped_records=3).verdict == "inconclusive"


def test_an_incomplete_pass_can_show_a_race_but_not_clear_a_program():
    assert role_streams(True, incomplete="it was killed").diagnose().verdict == "inconclusive"
    assert role_streams(False, incomplete="it was killed").diagnose().verdict == "unsafe"


def test_the_guess_without_addresses_gives_way():
    p = role_streams(False)
    assert {f.confidence for f in p.both_runs().findings if f.rule == "missing-edge"} == {"proven"}
    assert {f.confidence for f in p.both_runs(dropped_records=1).findings if f.rule == "missing-edge"} == {"likely"}


def test_an_ignored_race_is_counted_in_the_summary():
    p = Pass()
    x = p.alloc()
    p.kernel(writes=[x], stream=1, line=1, code="go()  # overlapcheck: ignore[missing-edge]")
    p.kernel(reads=[x], stream=2, line=2)
    assert rules(p) == [] and "1 finding ignored" in p.diagnose().safety.summary


def test_the_drawings_show_the_conflict_and_stay_small():
    diagnosis = role_streams(False, steps=30).diagnose()
    safety = diagnosis.safety
    assert len(safety.nodes) < 20 and set(safety.nodes["finding"].drop_nulls()) == {0, 1}
    assert (safety.edges["kind"] == "missing").sum() == 2
    first, second = safety.ownership.drop_nulls("finding").head(2).to_dicts()
    assert (first["owner"], second["owner"]) == ("stream 1", "stream 2") and first["end_ns"] > second["start_ns"]


def test_a_clean_pass_draws_its_event_edges():
    safety = role_streams(True, steps=30).diagnose().safety
    assert 10 < len(safety.nodes) < 30 and {"order", "event"} <= set(safety.edges["kind"]) - {"missing"}
    assert safety.ownership["finding"].null_count() == len(safety.ownership) > 0
