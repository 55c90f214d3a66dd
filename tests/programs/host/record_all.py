"""Records the host cases and their fixed twins on a GPU, and times each with no recorder too.

    python tests/programs/host/record_all.py FOLDER [CASE-LOOP...]

FOLDER gets the recordings and `times.json`, each program's own mean step in milliseconds. Record again after editing a
case: a recording holds its line numbers.
"""

import os
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parents[2] / "benchmarks"))

from turns import TORCH, Player, play  # noqa: E402

CASES = [
    *("case21_dataset-plain", "case21_collate-trainer", "case22_few_workers-plain", "case22_few_workers-trainer"),
    *("case23_collect-plain", "case23_automatic-plain", "case23_collect-trainer"),
    *("case24_busy_thread-plain", "case24_busy_thread-trainer", "case25_recompile-plain", "case25_recompile-lightning"),
    *("case26_checkpoint-plain", "case26_checkpoint-lightning"),
]


IMPORTS = {"plain": TORCH, "trainer": (*TORCH, "transformers.trainer"), "lightning": (*TORCH, "lightning")}


def players(cases):
    for case in cases:
        program, loop = case.split("-")
        for suffix, arguments in (("", []), ("-fixed", ["--fixed"])):
            script = [str(HERE / f"{program}.py"), loop, *arguments]
            yield Player(case + suffix, script, True, IMPORTS[loop])
            yield Player(f"{case}{suffix}-alone", script, False, IMPORTS[loop])


def main():
    folder, wanted = Path(sys.argv[1]).resolve(), list(players(sys.argv[2:] or CASES))
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(HERE)
    times_ms = play(wanted, folder)
    if failed := [player.name for player in wanted if player.name not in times_ms]:
        raise SystemExit(f"These programs failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
