"""Runs the cases of one program: each slow form, and the fixed form that the tool's example is cut from.

    python examples/fixes/pytorch_copies.py [CASE...] [--form slow|fixed]

It checks that the two forms agree, times them in ranges called "CASE" and "CASE fixed", and prints a line of JSON for
each case. `harness.cuh` does the same for C++.
"""

import argparse
import fcntl
import json
import os
import time
import traceback
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import nvtx

STEPS = 5
CASES = {}


@dataclass(frozen=True)
class Case:
    build: Callable
    """Sets the case up, and returns its slow form and its fixed one. Each makes one step, and returns its results."""
    rules: tuple
    """What the slow form should be warned of, and the fixed one not."""
    racy: bool = False
    """The first form has a race, so it is neither timed nor compared, and runs only with `--form slow`."""
    own_loop: bool = False
    """A framework runs the steps. Each form takes a `Steps`, which it tells when each step begins."""
    tolerance: float = 1e-4
    steps: int = STEPS


def case(*rules, **traits):
    def register(build):
        CASES[build.__name__] = Case(build, rules, **traits)
        return build

    return register


class Steps:
    """Marks and times the steps after a warm-up. Call `begin` `total` times: the last call only ends the last step."""

    def __init__(self, name, count=STEPS, warm_up=2):
        self.name, self.warm_up, self.total, self.begun = name, warm_up, warm_up + count + 1, []
        self.drain = None
        """Waits for the GPU before and after the timed steps, so that a host which runs ahead wins no time by it."""

    def begin(self):
        if self.warm_up < len(self.begun) < self.total:
            nvtx.pop_range()
        if self.drain and len(self.begun) in (self.warm_up, self.total - 1):
            self.drain()  # overlapcheck: ignore
        self.begun.append(time.perf_counter())
        if self.warm_up < len(self.begun) < self.total:
            nvtx.push_range(self.name)

    @property
    def times_ms(self):
        return np.diff(self.begun[self.warm_up : self.total]) * 1e3

    @property
    def step_ms(self):
        """Steps that overlap have only a mean. Of separate ones, the median is the steadier figure."""
        return round(float((np.mean if self.drain else np.median)(self.times_ms)), 4)


def spin(ms):
    """Stands for host work of a steady length."""
    end = time.perf_counter() + ms / 1e3
    while time.perf_counter() < end:
        pass


def main(wait, to_host=np.array):
    """`wait` waits for the whole device, and `to_host` copies one result into a NumPy array."""
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--form", choices=["slow", "fixed"], help="run only this form, twice and untimed")
    parser.add_argument("--racy", action="store_true", help="run only the cases with a race")
    options = parser.parse_args()
    reports, timed = {}, {}
    for name in options.cases or CASES:
        chosen = CASES[name]
        if (chosen.racy and not options.form) or (options.racy and not chosen.racy):
            continue
        report = reports[name] = {"case": name, "rules": chosen.rules}
        with reporting_failure(report):
            forms = dict(zip(("slow", "fixed"), chosen.build(), strict=True))
            wait()
            if options.form:
                run(chosen, forms[options.form], Steps(name, count=1, warm_up=1), wait)
                continue
            slow, fixed = (taken(run(chosen, form, Steps("warmup", 1), wait), to_host, wait) for form in forms.values())
            for ours, theirs in zip(fixed, slow, strict=True):
                np.testing.assert_allclose(ours, theirs, rtol=chosen.tolerance, atol=chosen.tolerance)
            timed[name] = forms
    with turn():
        for name, forms in timed.items():
            with reporting_failure(reports[name]):
                for form, label in (("slow", name), ("fixed", f"{name} fixed")):
                    steps = Steps(label, CASES[name].steps)
                    run(CASES[name], forms[form], steps, wait)
                    reports[name][f"{form}_ms"] = steps.step_ms
        for report in reports.values():
            print(json.dumps(report), flush=True)
    raise SystemExit(any("failure" in report for report in reports.values()))


def run(chosen, form, steps, wait):
    """Returns the last step's results."""
    if chosen.own_loop:
        steps.drain = wait
        results = form(steps)
        wait()
        return results
    for _ in range(steps.total - 1):
        steps.begin()
        results = None  # so that the step can reuse their memory
        results = form()
        wait()  # overlapcheck: ignore
    steps.begin()
    return results


def taken(results, to_host, wait):
    """Copies the results, and spoils them, so that a form which shares their buffers must write them itself."""
    copies = [to_host(result) for result in results]
    for result in results:
        if spoil := getattr(result, "fill_", None) or getattr(result, "fill", None):
            spoil(-1)
    wait()
    return copies


@contextmanager
def reporting_failure(report):
    """One broken case must not cost the others their run."""
    try:
        yield
    except Exception:
        report["failure"] = traceback.format_exc()


@contextmanager
def turn():
    """Under `prove.py`, programs set up side by side, and then have the GPU to themselves one at a time."""
    if not (folder := os.environ.get("FIXES_TURNS")):
        yield
        return
    Path(folder, f"ready-{os.getpid()}").touch()
    with open(Path(folder, "turn")) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
        fcntl.flock(lock, fcntl.LOCK_UN)  # a loader's workers may hold the file open
    Path(folder, f"done-{os.getpid()}").touch()
    with open(Path(folder, "leave")) as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
