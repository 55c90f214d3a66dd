"""Compares the detector with reachability that is worked out here from CUDA's rules, on random programs."""

from collections import defaultdict
from dataclasses import replace
from itertools import combinations

from hypothesis import given, seed, settings
from hypothesis import strategies as st
from racebuilder import Pass

from overlapcheck.analyzers.races.judgement import judge

CELLS, CELL_BYTES, BLOCKING = 6, 1024, (1, 2)
stream, event = st.integers(0, 4), st.integers(1, 3)
cells = st.tuples(st.integers(0, CELLS - 1), st.integers(1, 3), st.sampled_from([1, 1, 2]), st.booleans())
work = st.tuples(st.just("work"), stream, cells)
programs = st.lists(
    st.one_of(
        work,
        work.map(tuple),
        st.tuples(st.just("record"), stream, event),
        st.tuples(st.just("wait"), stream, event),
        st.tuples(st.sampled_from(["stream sync", "stream query", "not ready"]), stream, st.none()),
        st.tuples(st.just("event sync"), st.none(), event),
        st.tuples(st.just("touch"), st.none(), cells),
        st.tuples(st.just("device sync"), st.none(), st.none()),
    ),
    min_size=12,
    max_size=40,
)


class Oracle:
    """Keeps, for the host, each stream and each event, the set of all steps that are certain to be over."""

    def __init__(self):
        self.host, self.streams, self.events = set(), defaultdict(set), defaultdict(set)

    def submit(self, step, stream, waits_for=()):
        fences = BLOCKING if stream == 0 else [0] if stream in BLOCKING else []
        before = self.host.union(waits_for, self.streams[stream], *(self.streams[other] for other in fences))
        self.streams[stream] = before | {step}
        return before

    def drain(self, *streams):
        self.host = self.host.union(*(self.streams[stream] for stream in streams))


def run(program):
    """The race pass, and for each access in order: its step, its cells, whether it writes, and what precedes it."""
    p, oracle, accesses = Pass(blocking=BLOCKING), Oracle(), []
    memory = p.pinned(16 * CELL_BYTES)
    for step, (action, stream, what) in enumerate([("work", 4, (0, 1, 1, False)), *program]):
        if action in ("work", "touch"):
            first, count, stride, writes = what
            part = replace(memory, address=memory.address + first * CELL_BYTES, bytes=CELL_BYTES)
            mode = "write" if writes else "read"
            if action == "work":
                p.access(p.memset(stream), mode, part, rows=count, pitch=stride * CELL_BYTES)
                accesses.append(
                    (step, set(range(first, first + count * stride, stride)), writes, oracle.submit(step, stream))
                )
            else:
                p.touch(part, mode)
                accesses.append((step, {first}, writes, set(oracle.host)))
                oracle.host.add(step)
        elif action == "record":
            p.record(what, stream)
            oracle.events[what] = oracle.submit(step, stream)
        elif action == "wait":
            p.wait(stream, what)
            oracle.submit(step, stream, oracle.events[what])
        elif action == "event sync":
            p.sync(event=what)
            oracle.host |= oracle.events[what]
        elif action == "device sync":
            p.sync()
            oracle.drain(*oracle.streams)
        elif action == "not ready":
            p.call("cuStreamQuery", stream=stream, result=600)
        else:
            p.sync(stream) if action == "stream sync" else p.call("cuStreamQuery", stream=stream)
            oracle.drain(stream, *(BLOCKING if stream == 0 else ()))
    for stream in range(5):
        p.stream_free[p.pid, stream] += 0  # declares the stream's kind
    return p.trace(), accesses


@seed(4)
@settings(max_examples=60, deadline=None, database=None)
@given(programs)
def test_the_detector_agrees_with_brute_force(program):
    trace, accesses = run(program)
    racing = {
        (i, j): a[1] & b[1]
        for (i, a), (j, b) in combinations(enumerate(accesses), 2)
        if a[1] & b[1] and (a[2] or b[2]) and a[0] not in b[3]
    }
    # A pair with a write between its two sides on every shared cell is reported through that write.
    adjacent = {
        (i, j)
        for (i, j), shared in racing.items()
        if shared.difference(*(between[1] for between in accesses[i + 1 : j] if between[2]))
    }
    races = judge(trace)
    found = set(zip(races.conflicts.first.tolist(), races.conflicts.second.tolist(), strict=True))
    assert found == adjacent
    assert bool(races.causes) == bool(racing)
    assert set().union(*(racing[pair] for pair in found)) == set().union(*racing.values())
