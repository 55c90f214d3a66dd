"""Each rule on real recordings: of `programs/kernels/policies.cu` on an H100, and of the lab's workloads."""

import folders
import pytest

import overlapcheck
from overlapcheck.studies.lab import RECORDINGS

DATA = folders.DATA / "kernels"
RULES = {"l2-policy", "sync-domain", "uncoalesced-access"}


def findings(path):
    return [found for found in overlapcheck.analyze(path, range="step").findings if found.rule in RULES]


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("no_set_aside", "the set-aside is 0"),
        ("launch_window", "hit ratio of 0.25"),
        ("node_window", "hit ratio of 0.5"),
        ("concurrent", "gets 9.38 MiB with hit ratio 0.5"),
        ("oversized", "CUDA refused it"),
        ("never_reset", "nothing resets them"),
        ("fits", "at most 12 MiB"),
    ],
)
def test_each_mistake_with_a_window_is_one_finding(name, said):
    (found,) = findings(DATA / f"{name}.octrace")
    assert said in found.message + found.fix and found.location.file.endswith("policies.cu")


@pytest.mark.parametrize(
    ("rule", "bad", "fixed"),
    [
        ("l2-policy", "l2-overfull", "l2-fitted"),
        ("sync-domain", "sync-shared", "sync-remote"),
        ("uncoalesced-access", "rows", "columns"),
    ],
)
def test_a_rule_fires_on_its_bad_workload_and_not_on_the_fixed_one(rule, bad, fixed):
    assert [found.rule for found in findings(RECORDINGS / f"{bad}.octrace")] == [rule]
    assert not findings(RECORDINGS / f"{fixed}.octrace")
    before, after = (overlapcheck.analyze(RECORDINGS / f"{name}.octrace", range="step") for name in (bad, fixed))
    assert before.window.measured_ms > 1.05 * after.window.measured_ms


def test_a_domain_that_won_nothing_was_never_promised_to():
    shared, remote = (overlapcheck.analyze(DATA / f"crowding_{name}.octrace").window for name in ("shared", "remote"))
    assert shared.predicted_ms == pytest.approx(remote.measured_ms, rel=0.02)


@pytest.mark.parametrize(("slow", "fast"), [("priority-equal", "priority-high"), ("threads-shared", "threads-own")])
def test_priorities_and_threads_gain_and_raise_none_of_these_rules(slow, fast):
    before, after = (overlapcheck.analyze(RECORDINGS / f"{name}.octrace", range="step") for name in (slow, fast))
    assert before.window.measured_ms > 1.5 * after.window.measured_ms and after.verdict == "healthy"
    assert not RULES & {found.rule for found in before.findings + after.findings}


def test_a_host_pointer_is_seen_but_is_no_finding_without_a_slowdown():
    result = overlapcheck.analyze(DATA / "host_pointer.octrace")
    (marked,) = result.trace.policies.filter(setting="remote_memory")["call"]
    assert "scatter" in result.trace.ops.filter(call=marked)["name"].item()
    assert not findings(DATA / "host_pointer.octrace")
