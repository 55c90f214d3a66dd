"""The programs of `examples/fixes` as `prove.py` recorded them. Run this file on such a folder to print its score."""

import json
import sys
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from overlapcheck.analyzers.diagnose import diagnose
from overlapcheck.analyzers.rules import all_rules
from overlapcheck.analyzers.settings import Settings
from overlapcheck.trace.octrace import read_octrace

_read = cache(read_octrace)


@dataclass(frozen=True)
class Proof:
    """One case, judged on the rules that its example mends. Its fixed form follows no other advice."""

    folder: Path
    program: str
    case: str
    rules: tuple
    fixed_ms: float
    """With no recorder."""

    @property
    def name(self):
        return f"{self.program}-{self.case}"

    def _diagnosis(self, steps):
        others = frozenset(all_rules()) - {name for rule in self.rules for name in all_rules()[rule].ignored_as}
        trace = _read(self.folder / f"{self.program}.timed.octrace")
        return diagnose(trace, Settings(range=steps, ignore=others))

    @cached_property
    def slow(self):
        return self._diagnosis(self.case)

    @cached_property
    def fixed(self):
        return self._diagnosis(f"{self.case} fixed")

    @property
    def promised_ms(self):
        """The ends of the printed range. A ceiling's saving moves only the lower one."""
        low, high = self.slow.window.predicted_unrecorded_range_ms
        return low - sum(found.saving_ms for found in warnings(self.slow) if found.saving_is_ceiling), high


def warnings(diagnosis):
    return [found for found in diagnosis.findings if found.severity != "note"]


def proofs(folder):
    found = []
    for log in sorted(folder.glob("*.bare.log")):
        for line in log.read_text().splitlines():
            if line.startswith('{"case"'):
                report = json.loads(line)
                program = log.name.partition(".")[0]
                found.append(Proof(folder, program, report["case"], tuple(report["rules"]), report["fixed_ms"]))
    return found


if __name__ == "__main__":
    for proof in proofs(Path(sys.argv[1])):
        (low, high), rules = (
            proof.promised_ms,
            [sorted({f.rule for f in warnings(d)}) for d in (proof.slow, proof.fixed)],
        )
        verdict = "in range" if low <= proof.fixed_ms <= high else "OUTSIDE"
        print(f"{proof.name:42} {proof.fixed_ms:7.3f} ms, {verdict:8} {low:7.3f} to {high:7.3f}", *rules)
