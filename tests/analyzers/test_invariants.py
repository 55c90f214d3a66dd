"""The figures of a diagnosis agree with each other: on every trace at hand, and on random programs."""

import folders
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from invariants import broken_invariants
from tracebuilder import Program

from overlapcheck.analyzers.diagnose import diagnose
from overlapcheck.analyzers.settings import Settings
from overlapcheck.tracer.load import load_trace

TRACES = ("*.octrace", "*.sqlite", "*.sqlite.xz", "*.json.xz", "hta-*.json", "*_gpu_trace.csv")


def traces_in(*roots):
    return sorted({file for root in roots for pattern in TRACES for file in root.rglob(pattern)})


def broken_in(files, *choices):
    traces = ((file, load_trace(file)) for file in files)
    found = ((file, chosen, broken_invariants(diagnose(trace, chosen))) for file, trace in traces for chosen in choices)
    return [(file.name, chosen.whole, broken) for file, chosen, broken in found if broken]


@pytest.mark.all_traces
def test_on_every_committed_trace():
    assert not broken_in(traces_in(folders.DATA, folders.ROOT / "overlapcheck"), Settings())


@pytest.mark.all_traces
def test_on_every_shared_trace(shared):
    assert not broken_in(traces_in(shared / "recordings", shared / "public"), Settings(), Settings(whole=True))


ACTIONS = {
    "upload": lambda p, stream, ms, flag: p.upload(ms, stream, pageable=flag),
    "download": lambda p, stream, ms, flag: p.download(ms, stream, blocking=flag),
    "kernel": lambda p, stream, ms, flag: p.kernel(ms, stream, name=f"k{stream % 2}", narrow=flag),
    "chunk": lambda p, stream, ms, flag: p.chunk(stream, ms, 2 * ms, ms),
    "collective": lambda p, stream, ms, flag: p.op("cuLaunchKernel", "communication", ms, stream, None, name="nccl"),
    "item": lambda p, stream, ms, flag: p.item(stream),
    "record": lambda p, stream, ms, flag: p.record(int(flag), stream),
    "wait": lambda p, stream, ms, flag: p.wait(stream, int(flag)),
    "sync": lambda p, stream, ms, flag: p.sync(stream if flag else None),
    "free": lambda p, stream, ms, flag: p.call("cuMemFree", p.drained()),
    "host": lambda p, stream, ms, flag: p.host(10 * ms),
}
actions = st.tuples(st.sampled_from(sorted(ACTIONS)), st.integers(0, 3), st.sampled_from([0.01, 0.5, 3]), st.booleans())


@st.composite
def loops(draw):
    """Start-up, then steps with work between them and a chore in some, in one process or two."""
    p = Program(blocking=draw(st.sets(st.integers(1, 3))), copy_engines=draw(st.sampled_from([1, 2])))
    start_up, body, between, chore = (draw(st.lists(actions, max_size=most)) for most in (4, 10, 3, 4))
    steps, every, marked = draw(st.integers(1, 8)), draw(st.integers(2, 4)), draw(st.booleans())

    def do(some):
        for name, *arguments in some:
            ACTIONS[name](p, *arguments)

    for p.device in range(draw(st.sampled_from([1, 1, 1, 2]))):
        p.pid = p.device + 1
        p.host(p.device * 7), do(start_up)
        for step in range(steps):
            with p.range():
                p.kernel(1), do(body), do(chore if step % every == 1 else ())
            do(between)
    if not marked:
        del p.tables["ranges"]
    return p, draw(st.sampled_from([{}, {"whole": True}, {"range": "step"} if marked else {}]))


@settings(max_examples=30)
@given(loops())
def test_on_random_programs(loop):
    program, chosen = loop
    assert not broken_invariants(program.diagnose(**chosen))
