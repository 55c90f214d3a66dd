"""Records the host cases and their fixed twins on a GPU, and times each with no recorder too.

    python tests/programs/host/record_all.py FOLDER [CASE-LOOP...]

FOLDER gets the recordings and `times.json`, each program's own mean step in milliseconds. Record again after editing a
case: a recording holds its line numbers.
"""

import json
import os
import sys
from pathlib import Path

from overlapcheck.trace.octrace import write_octrace

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parents[2] / "benchmarks"))

from turns import Player, play  # noqa: E402

CASES = [
    *("case21_dataset-plain", "case21_collate-trainer", "case22_few_workers-plain", "case22_few_workers-trainer"),
    *("case23_collect-plain", "case23_automatic-plain", "case23_collect-trainer"),
    *("case24_busy_thread-plain", "case24_busy_thread-trainer", "case25_recompile-plain", "case25_recompile-lightning"),
    *("case26_checkpoint-plain", "case26_checkpoint-lightning"),
]


def main():
    folder = Path(sys.argv[1]).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(HERE)
    players = []
    for case in sys.argv[2:] or CASES:
        program, loop = case.split("-")
        for suffix, arguments in (("", []), ("-fixed", ["--fixed"])):
            command = [sys.executable, f"{program}.py", loop, *arguments]
            players += [Player(case + suffix, command, recorded=True), Player(f"{case}{suffix}-alone", command)]
    times_ms, traces = play(players)
    for name, trace in traces.items():
        write_octrace(trace, folder / f"{name}.octrace")
    (folder / "times.json").write_text(json.dumps(times_ms, indent=1))
    if failed := [player.name for player in players if player.name not in times_ms]:
        raise SystemExit(f"These programs failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
