"""The corpus: real slow programs and their fixed twins, with measured times. Run this file to print its score.

Each `.toml` file here holds `[[pair]]` tables with the fields of `Pair`.
"""

import statistics
import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from overlapcheck.analyzers.diagnose import diagnose
from overlapcheck.analyzers.settings import Settings
from overlapcheck.trace.octrace import read_octrace

HERE = Path(__file__).resolve().parent
DATA = HERE.parent / "data"


@dataclass(frozen=True)
class Pair:
    slow: str
    fixed: str
    """Recordings under tests/data, without the suffix."""
    slow_ms: float
    fixed_ms: float
    rules: list
    """The slow program's faults. Each must be a warning there, and none in the twin."""
    allowed_error: float
    """How far the prediction may be from `fixed_ms`, as a share of it. Widening this needs a reason in the commit."""
    clock: str = "recorded"
    """How the two times were taken: "recorded" is the recordings' median step, and "own" the mean step that the
    program itself measured with no recorder."""
    range: str | None = None
    unmended: tuple = ()
    """Rules whose advice the twin does not follow."""

    def diagnosis(self, recording):
        return _diagnosis(recording, self.range, frozenset(self.unmended))

    @property
    def predicted_ms(self):
        window = self.diagnosis(self.slow).window
        return window.predicted_unrecorded_ms if self.clock == "own" else window.predicted_ms

    @property
    def error(self):
        return self.predicted_ms / self.fixed_ms - 1


@cache
def _diagnosis(recording, step, ignore):
    return diagnose(read_octrace(DATA / f"{recording}.octrace"), Settings(range=step, ignore=ignore))


PAIRS = [Pair(**pair) for file in sorted(HERE.glob("*.toml")) for pair in tomllib.loads(file.read_text())["pair"]]


if __name__ == "__main__":
    for pair in PAIRS:
        times = f"{pair.slow_ms:8.2f} -> {pair.fixed_ms:7.2f} ms, predicted {pair.predicted_ms:7.2f}"
        print(f"{pair.slow:48} {times} {pair.error:+7.1%}")
    errors = [abs(pair.error) for pair in PAIRS]
    print(f"{len(PAIRS)} pairs: median error {statistics.median(errors):.1%}, worst {max(errors):.1%}")
