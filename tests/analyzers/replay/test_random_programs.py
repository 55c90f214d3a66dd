"""Properties of the model on random programs."""

import importlib.util
import sys
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from tracebuilder import Program

from overlapcheck.analyzers.model.model import build_model
from overlapcheck.analyzers.model.ordering import Edge, Node
from overlapcheck.analyzers.pricing.hooks import proposed_fixes
from overlapcheck.analyzers.proposals.proposals import Role
from overlapcheck.analyzers.replay import simulation
from overlapcheck.analyzers.replay.replay import replay
from overlapcheck.analyzers.settings import Settings
from overlapcheck.analyzers.window.activity import gather_activity
from overlapcheck.analyzers.window.windows import select_window

ACTIONS = {
    "upload": lambda p, stream, ms, flag: p.upload(ms, stream, pageable=flag),
    "download": lambda p, stream, ms, flag: p.download(ms, stream, blocking=flag),
    "kernel": lambda p, stream, ms, flag: p.kernel(ms, stream, name=f"k{stream % 2}", narrow=flag),
    "chunk": lambda p, stream, ms, flag: p.chunk(stream, ms, 2 * ms, ms),
    "memset": lambda p, stream, ms, flag: p.memset(stream),
    "record": lambda p, stream, ms, flag: p.record(int(flag), stream),
    "wait": lambda p, stream, ms, flag: p.wait(stream, int(flag)),
    "sync": lambda p, stream, ms, flag: p.sync(stream if flag else None),
    "event sync": lambda p, stream, ms, flag: p.sync(event=int(flag)),
    "free": lambda p, stream, ms, flag: p.call("cuMemFree", p.drained()),
    "host": lambda p, stream, ms, flag: p.host(ms),
}
actions = st.tuples(st.sampled_from(sorted(ACTIONS)), st.integers(0, 3), st.sampled_from([0.01, 0.5, 3]), st.booleans())


@st.composite
def programs(draw):
    p = Program(blocking=draw(st.sets(st.integers(1, 3))), copy_engines=draw(st.sampled_from([1, 2])))
    body = draw(st.lists(actions, min_size=3, max_size=25))
    for _ in p.steps(draw(st.integers(1, 3)), sync=draw(st.booleans())):
        p.kernel(1)
        for name, *arguments in body:
            ACTIONS[name](p, *arguments)
    return p


def model_of(program):
    trace, chosen = program.trace(), Settings(range="step")
    return build_model(gather_activity(trace, select_window(trace, chosen)), chosen)


@given(programs())
def test_the_replay_respects_every_ordering_edge(program):
    model = model_of(program)
    schedule, edges = replay(model), model.ordering.edges
    assert (schedule.start[edges.target] >= schedule.end[edges.source] - 1).all()


@given(programs())
def test_every_fix_keeps_the_data_flow_and_the_event_edges(program):
    model = model_of(program)
    fixes = [fix.proposals[0] for fix in proposed_fixes(model, Settings())]
    schedule = replay(model, [fix.edit_at(1) for fix in fixes if fix.role is Role.FIX])
    edges = model.edges[np.isin(model.edges.kind, (Edge.DATA, Edge.EVENT, Edge.SUBMIT))]
    assert (schedule.start[edges.target] >= schedule.end[edges.source] - 2_001).all()
    ops = model.nodes.kind == Node.OP
    assert np.isfinite(schedule.start[ops]).all()


@settings(max_examples=30)
@given(programs())
def test_no_schedule_beats_the_floor_and_idle_causes_sum_to_the_idle_time(program):
    diagnosis = program.diagnose(range="step")
    for device in diagnosis.devices:
        for use in device.engines:
            assert use.busy_ns + sum(use.idle_ns.values()) == device.window_ns
            assert min(use.idle_ns.values(), default=0) >= 0
    if diagnosis.floor is not None:
        fixed = diagnosis.timeline.replay([f.fix_id for f in diagnosis.findings if f.fix_id is not None])
        whole_ms = (max(end for _, end in fixed.spans_ns) - fixed.spans_ns[0][0]) / 1e6
        assert whole_ms >= diagnosis.floor.time_ms * len(fixed.spans_ns) * 0.999
        assert diagnosis.floor.time_ms <= diagnosis.window.predicted_ms <= diagnosis.window.replayed_ms


@cache
def uncompiled():
    spec = importlib.util.spec_from_file_location("plain", Path(simulation.__file__).with_name("simulation.py"))
    module = importlib.util.module_from_spec(spec)
    with mock.patch.dict(sys.modules, cython=None):
        spec.loader.exec_module(module)
    return module


@settings(max_examples=10)
@given(programs())
def test_the_replay_is_the_same_without_a_compiler(program):
    model = model_of(program)
    with mock.patch("overlapcheck.analyzers.replay.replay.Simulation", uncompiled().Simulation):
        plain = replay(model)
    np.testing.assert_allclose(plain.end, replay(model).end)
