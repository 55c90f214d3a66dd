"""Records every field case here and its fixed twin on a GPU.

    python tests/programs/field/record_all.py FOLDER [CASE...]

The regression tests read the results from tests/data/field. Record again after editing a case: a recording holds
its line numbers.
"""

import sys
from pathlib import Path

from overlapcheck.trace.octrace import write_octrace
from overlapcheck.tracer.launch.record import RecordOptions, record_program

HERE = Path(__file__).resolve().parent


def main():
    folder = Path(sys.argv[1]).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    cases = sys.argv[2:] or sorted(path.stem for path in HERE.glob("case*.py"))
    failed = []
    for case in cases:
        for suffix, arguments in (("", []), ("-fixed", ["--fixed"])):
            command = [sys.executable, str(HERE / f"{case}.py"), *arguments]
            recording = record_program(command, RecordOptions(recorder="cupti"))
            if recording.exit_status:
                failed.append(case + suffix)
            else:
                write_octrace(recording.trace, folder / f"{case}{suffix}.octrace")
    if failed:
        raise SystemExit(f"These programs failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
