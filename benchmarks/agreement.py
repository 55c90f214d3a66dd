"""Checks that both recorders see what nsys sees on examples/pipeline.py: `python benchmarks/agreement.py`.

Needs a GPU, PyCUDA and nsys. Exits with status 1 unless the operation counts are the same and, with pinned memory,
busy and overlap times are within 5% of the window.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from overlapcheck.analyzers.diagnose import diagnose
from overlapcheck.analyzers.settings import Settings
from overlapcheck.tracer.importers.nsys.report import find_nsys
from overlapcheck.tracer.launch.record import RecordOptions, record_program
from overlapcheck.tracer.load import load_trace

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "pipeline.py"
VARIANTS = ["fixed", "early-sync", "single-stream", "default-stream-barrier", "broad-sync", "pageable-copy"]
TIMES = ["kernel_busy_ns", "copy_busy_ns", "overlap_ns"]
TOLERANCE = 0.05


def by_nsys(nsys, command):
    with tempfile.TemporaryDirectory() as folder:
        report = os.path.join(folder, "report")
        options = ["--trace=cuda,nvtx", "--sample=none", "--cpuctxsw=none", "--export=sqlite", f"--output={report}"]
        subprocess.run([nsys, "profile", *options, *command], stdout=subprocess.DEVNULL, check=True)
        return load_trace(Path(report + ".sqlite"))


def totals(trace):
    diagnosis = diagnose(trace, Settings(range="step"))
    return diagnosis.devices[0], diagnosis.devices[0].window_ns


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--variant", choices=VARIANTS, action="append")
    variants = parser.parse_args().variant or VARIANTS
    nsys = find_nsys() or sys.exit("nsys was not found.")
    print(
        f"{'variant':24}{'recorder':10}{'kernels':>8}{'copies':>8}{'kernel busy':>13}{'copy busy':>13}{'overlap':>13}"
    )
    failed = False
    for variant in variants:
        command = [sys.executable, str(EXAMPLE), "--variant", variant]
        expected, window_ns = totals(by_nsys(nsys, command))
        shares = "".join(f"{getattr(expected, key) / window_ns:13.1%}" for key in TIMES)
        print(f"{variant:24}{'nsys':10}{expected.kernels:8}{expected.copies:8}{shares}")
        for recorder in ("cupti", "events"):
            recording = record_program(command, RecordOptions(recorder))
            if recording.exit_status:
                sys.exit(f"Stopped, because {recording.trace.info.incomplete}.")
            seen, _ = totals(recording.trace)
            errors = [(getattr(seen, key) - getattr(expected, key)) / window_ns for key in TIMES]
            agrees = (seen.kernels, seen.copies) == (expected.kernels, expected.copies) and (
                variant == "pageable-copy" or max(map(abs, errors)) <= TOLERANCE
            )
            differences = "".join(f"{error:+13.1%}" for error in errors)
            print(f"{'':24}{recorder:10}{seen.kernels:8}{seen.copies:8}{differences}{'' if agrees else '  DIFFERS'}")
            failed |= not agrees
    sys.exit(failed)


if __name__ == "__main__":
    main()
