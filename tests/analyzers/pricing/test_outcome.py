"""Prices made-up fixes, whose savings are known because each shortens kernels or copies of a serial step."""

from functools import cache

import numpy as np
import pytest
from pins import pins
from rulecases import model_of
from tracebuilder import Program

from overlapcheck.analyzers.diagnosis import Confidence
from overlapcheck.analyzers.model.links import Outlook
from overlapcheck.analyzers.pricing.outcome import price
from overlapcheck.analyzers.pricing.pricing import Fix, Pricer, plan_steps
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, Remedy
from overlapcheck.analyzers.replay.critical_path import critical_path
from overlapcheck.analyzers.replay.replay import Edit
from overlapcheck.analyzers.rules import Lifts, Rule

RULES = [Rule(f"rule_{n}", "", Group.SERIALIZATION, propose=list, lifts=Lifts.NOTHING) for n in range(12)]


@cache
def step_of(*lengths_ms, side_by_side=0, heavy_ms=0, host_ms=0):
    """Narrow kernels in turn, the last few of them side by side, and then one that fills the GPU."""
    p = Program()
    for _ in p.steps():
        p.host(host_ms)
        for n, ms in enumerate(lengths_ms):
            beside = n >= len(lengths_ms) - side_by_side
            p.kernel(ms, 2 + n if beside else 1, f"k{n}", narrow=True, line=n + 1)
            if not beside:
                p.sync(1)
        if heavy_ms:
            p.kernel(heavy_ms, name="heavy")
    return model_of(p)


def removing(model, kernel, rule=None, steps=(0, 1, 2), worst=0.0):
    """A fix that takes this kernel's time away, but at worst leaves this part of it."""
    named = (model.trace.ops["name"].gather(model.ops.row) == f"k{kernel}").to_numpy()
    ops = np.flatnonzero(named & np.isin(model.ops.instance, steps))

    def edit(outlook):
        return Edit(scale=((model.nodes.of_op[ops], worst * (outlook == Outlook.WORST)),))

    proposal = Proposal("Slow.", Remedy("Mend."), model.ops.call[ops], ops, edit, confidence=Confidence.PROVEN)
    return Fix(RULES[kernel if rule is None else rule], (proposal,))


def outcome_of(model, *fixes):
    pricer = Pricer(model)
    return price(pricer, fixes, 1, critical_path(model, pricer.schedule([]), as_recorded=True))


def severities(*lengths_ms):
    """Of the fixes that remove each kernel but the last."""
    model = step_of(*lengths_ms)
    findings = outcome_of(model, *(removing(model, n) for n in range(len(lengths_ms) - 1))).findings
    return {found.location.line: found.severity for found in findings}


@pins("pricing.WARNING_SHARE", "pricing.NOTE_SHARE")
def test_a_saving_is_a_warning_a_note_or_nothing():
    assert severities(5, 1.2, 0.3, 93.5) == {1: "warning", 2: "note"}


@pins("pricing.REMAINDER_SHARE")
def test_a_small_fix_is_a_warning_where_it_is_much_of_what_remains():
    assert severities(90, 2, 0.6, 7.4) == {1: "warning", 2: "warning", 3: "note"}


def test_a_fault_in_one_step_of_three_is_priced_on_the_total():
    model = step_of(60, 40)
    (found,) = outcome_of(model, removing(model, 0, steps=[1])).findings
    assert (found.severity, found.saving_ms) == ("warning", pytest.approx(20, rel=0.01))


@pins("pricing.SHORTCUT_SHARE")
def test_a_fix_that_another_makes_needless_is_shown_if_it_wins_much_alone():
    for ms, expected in ((20, ["warning", "note"]), (5, ["warning"])):
        model = step_of(ms, 50, 50 - ms)
        both = Fix(RULES[1], removing(model, 0).proposals + removing(model, 1).proposals)
        findings = outcome_of(model, both, removing(model, 0)).findings
        assert list(dict.fromkeys(found.severity for found in findings)) == expected


@pins("pricing.SHOWN_RANGE_SHARE")
def test_a_range_is_given_only_where_it_says_something():
    model = step_of(50, 50)
    assert outcome_of(model, removing(model, 0, worst=0.02)).predicted_range_ms == pytest.approx((50, 51), rel=1e-3)
    assert outcome_of(model, removing(model, 0, worst=0.005)).predicted_range_ms is None


def step_sizes(model, fixes):
    return [len(step) for step, _ in plan_steps(Pricer(model), fixes)]


@pins("pricing.PLANNED_FIXES")
def test_a_few_places_are_planned_one_by_one_and_many_by_rule():
    for places, expected in ((3, [1, 1, 1]), (7, [7])):
        model = step_of(*[10] * 8)
        assert step_sizes(model, [removing(model, n, rule=0) for n in range(places)]) == expected


@pins("pricing.JOINT_FIXES")
def test_fixes_that_pay_only_together_are_one_step():
    for together, expected in ((2, [2, 1]), (4, [5])):
        model = step_of(4, *[90] * together, side_by_side=together)
        assert step_sizes(model, [removing(model, n) for n in range(together + 1)]) == expected


@pins("pricing.PLAN_STEP_SHARE")
def test_a_fix_is_a_step_of_its_own_if_it_wins_a_fair_part_alone():
    for second_ms, expected in ((80, [1, 1]), (95, [2])):
        model = step_of(100, second_ms, side_by_side=2)
        assert step_sizes(model, [removing(model, 0), removing(model, 1)]) == expected


@cache
def fed_by_the_host(kernel_ms):
    p = Program()
    for _ in p.steps():
        for _ in range(20):
            p.kernel(kernel_ms), p.host(1)
    return model_of(p)


@pins("pricing.SATURATED_SHARE")
def test_a_gpu_that_the_host_only_just_feeds_is_the_limit():
    assert outcome_of(fed_by_the_host(0.95)).limit == "compute"
    assert outcome_of(fed_by_the_host(0.6)).limit == "host"


def worst_ms(*lengths_ms, heavy_ms):
    model = step_of(*lengths_ms, heavy_ms=heavy_ms)
    return (outcome_of(model, removing(model, 0)).predicted_range_ms or [0])[-1]


@pins("pricing.RESTLESS_GPU_SHARE", "pricing.LOST_REST_SHARE", "pricing.THROTTLED_RATIO")
def test_the_range_allows_for_throttling_where_the_fixes_take_the_gpus_rest_away():
    assert 85 < worst_ms(20, heavy_ms=80) < 95
    assert not worst_ms(5, heavy_ms=95)
    assert not worst_ms(30, 35, heavy_ms=35)
