"""Measures the race pass: `python benchmarks/races.py [detection] [generated] [sanitizer] [slowdown]`.

Needs a GPU, nvcc, PyCUDA, CuPy and PyTorch. Exits with status 1 if a target is missed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import races_generated

from overlapcheck.analyzers.diagnose import diagnose
from overlapcheck.trace.octrace import write_octrace
from overlapcheck.tracer.launch.record import RecordOptions, check_recordable, record_program

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from race_expectations import CASES, GROUPS, build_cpp, mistakes, together

TRAINING = [sys.executable, str(Path(__file__).with_name("races_program.py"))]
MOST_SLOWDOWN, LEAST_FOUND_SHARE, PROGRAMS_PER_PROCESS = 3, 0.98, 56


def race_pass(command, name, options, stdout=None):
    recording = record_program(command, RecordOptions(races=True, stdout=stdout))
    if options.keep:
        write_octrace(recording.trace, options.keep / f"{name}.octrace")
    return recording


def detection(options):
    runs = [(name, run) for run in range(options.runs) for name in GROUPS if name.endswith("racy") or run == 0]
    check_recordable(TRAINING, RecordOptions(races=True))
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        files = {case.file for case in CASES if case.is_cpp}
        built = {file: pool.submit(build_cpp, file, Path(folder)) for file in files}

        def judge(name, run):
            case = together(GROUPS[name])
            command = case.command(case.is_cpp and built[case.file].result())
            recording = race_pass(command, f"{name}.{run}", options)
            return mistakes(recording.trace, case) + ["the program failed"] * bool(recording.exit_status)

        results = list(pool.map(judge, *zip(*runs, strict=True)))
    for name, cases in GROUPS.items():
        own = [wrong for (other, _), wrong in zip(runs, results, strict=True) if other == name]
        texts = {text for wrong in own for text in wrong}
        print(f"{name:18}{len(cases)} cases, all right in {own.count([])} of {len(own)} runs", *texts, sep="\n  ")
    return not any(results)


def generated(options):
    """Every form of every program. A race counts as found only if an error names both of its lines."""
    programs = [races_generated.draw(options.first_seed + index) for index in range(options.programs)]
    batches = [
        programs[start : start + PROGRAMS_PER_PROCESS] for start in range(0, len(programs), PROGRAMS_PER_PROCESS)
    ]

    def judge(form, batch):
        name = f"generated-{form}-{batch[0].seed}"
        text, marks = races_generated.write(batch, form)
        Path(folder, f"{name}.py").write_text(text)
        recording = race_pass([sys.executable, str(Path(folder, f"{name}.py"))], name, options)
        diagnosis = diagnose(recording.trace)
        return [
            (
                form,
                program,
                "failed" if recording.exit_status else races_generated.outcome(diagnosis, marks[program.seed]),
            )
            for program in batch
        ]

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        runs = [pool.submit(judge, form, batch) for form in races_generated.FORMS for batch in batches]
        results = [result for run in runs for result in run.result()]
    counts = Counter((form, outcome) for form, _, outcome in results)
    for (form, outcome), count in counts.items():
        print(f"{form:6}{count:4} of {len(programs)} {outcome}")
    for form, program, outcome in results:
        if outcome != ("found" if form == "racy" else "cleared"):
            print(f"  {form}, {outcome}: {program}")
    wrong = [
        outcome
        for form, _, outcome in results
        if outcome not in ("unchecked", "found" if form == "racy" else "cleared")
    ]
    return counts["racy", "found"] >= LEAST_FOUND_SHARE * len(programs) and not wrong


def sanitizer(_options):
    def judge(case):
        environment = {**os.environ, "TORCH_CUDA_SANITIZER": "1"}
        done = subprocess.run(case.command(None), env=environment, capture_output=True, text=True, check=False)
        if "CSAN detected a possible data race" in done.stderr:
            return "reports a race"
        return f"fails: {done.stderr.splitlines()[-1]}" if done.returncode else "reports nothing"

    cases = [case for case in CASES if case.library == "pytorch"]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for case, verdict in zip(cases, pool.map(judge, cases), strict=True):
            print(f"{case.name:34}PyTorch's sanitizer {verdict}")
    return True


def slowdown(options):
    command = [*TRAINING, str(options.steps)]
    bare = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    print("alone:    ", bare.strip())
    with tempfile.TemporaryFile("w+") as output:
        trace = race_pass(command, "training", options, output.fileno()).trace
        output.seek(0)
        checked = output.read()
    print("race pass:", checked.strip())
    ratio = float(checked.split()[1]) / float(bare.split()[1])
    print(f"{ratio:.2f} times as long, with {trace.ops.height} operations; the target is under {MOST_SLOWDOWN}")
    return ratio < MOST_SLOWDOWN


def main():
    parts = {part.__name__: part for part in (detection, generated, sanitizer, slowdown)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--runs", type=int, default=10, help="of each program with a race")
    parser.add_argument("--programs", type=int, default=224, help="to generate")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=100, help="of the training loop")
    parser.add_argument("--keep", type=Path, help="a folder for the traces")
    options = parser.parse_args()
    met = [parts[name](options) for name in options.parts]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
