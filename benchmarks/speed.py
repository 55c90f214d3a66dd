"""Times a full diagnosis to JSON beside its peers, and checks each target that it prints. Exits 1 on a miss.

python benchmarks/speed.py --export EXPORT.sqlite --nsys NSYS --profile TRACE.json --hta-python PYTHON
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from pathlib import Path

from measuring import OVERLAPCHECK, Cost, machine, measure
from tiling import tile_export, tile_profile, unpack, write_stream_per_chunk

Row = tuple[str, str, str, str, bool | None]
"""The work, our cost, the peer's, the target, and whether it holds: None without the peer."""

_LINEAR_SLACK = 1.25
_HTA = """
import sys
from hta.trace_analysis import TraceAnalysis
analysis = TraceAnalysis(trace_files={0: sys.argv[1]}, trace_dir="/")
analysis.get_temporal_breakdown(visualize=False)
analysis.get_idle_time_breakdown(ranks=[0], visualize=False)
analysis.get_gpu_kernel_breakdown(visualize=False)
graph, found = analysis.critical_path_analysis(rank=0, annotation="ProfilerStep", instance_id=0)
assert found
"""


def diagnosis_cost(trace: Path, repeats: int) -> Cost:
    return measure([*OVERLAPCHECK, "analyze", trace, "--json", "-"], repeats)


def against(work: str, ours: Cost, peer_name: str, peer: Cost | None, speedup: int) -> Row:
    if peer is None:
        return work, str(ours), "not run", f"{speedup} times faster", None
    ratio = peer.wall_s / ours.wall_s
    return work, str(ours), f"{peer_name}: {peer}", f"{speedup} times faster (is {ratio:.1f})", ratio >= speedup


def within(work: str, ours: Cost, most_mib: int) -> Row:
    return work, str(ours), "", f"under {most_mib:,} MiB", ours.peak_mib < most_mib


def linear(work: str, ours: Cost, smaller: Cost, times: float) -> Row:
    growth = ours.wall_s / smaller.wall_s
    target = f"linear (is × {growth:.1f} for × {times:.1f})"
    return work, str(ours), "", target, growth <= times * _LINEAR_SLACK


def export_rows(export: Path, nsys: str | None, folder: Path, repeats: int) -> Iterator[Row]:
    file, costs = folder / "tiled.sqlite", {}
    for times, speedup in ((1, 2), (10, 7)):
        work = f"nsys export × {times}, {tile_export(export, times, file):,} rows"
        costs[times] = diagnosis_cost(file, repeats)
        peer = measure([nsys, "analyze", file], repeats if times == 1 else 1) if nsys else None
        yield against(work, costs[times], "`nsys analyze`", peer, speedup)
    yield within(work, costs[10], 640)
    page = measure([*OVERLAPCHECK, "analyze", file, "--html", folder / "page.html"], repeats)
    yield within("The same, with `--html`", page, 1024)
    yield within("`diff` of two such", measure([*OVERLAPCHECK, "diff", file, file], 1), 1024)
    work = f"nsys export × 100, {tile_export(export, 100, file):,} rows"
    longest = diagnosis_cost(file, 1)
    yield linear(work, longest, costs[10], 10)
    yield within(work, longest, 4096)
    file.unlink()


def stream_rows(folder: Path, repeats: int) -> Iterator[Row]:
    file, costs = folder / "streams.octrace", {}
    for streams in (2_000, 6_000, 20_000):
        with ProcessPoolExecutor(1) as apart:
            apart.submit(write_stream_per_chunk, streams, file).result()
        costs[streams] = diagnosis_cost(file, repeats)
    for fewer, streams in pairwise(costs):
        yield linear(f"A stream for each of {streams:,} chunks", costs[streams], costs[fewer], streams / fewer)


def profile_rows(profile: Path, hta_python: str | None, folder: Path, repeats: int) -> Iterator[Row]:
    file = unpack(profile, folder / "trace.json")
    peer = measure([hta_python, "-c", _HTA, file], repeats) if hta_python else None
    work = f"PyTorch trace, {file.stat().st_size / 1e6:.0f} MB"
    yield against(work, diagnosis_cost(file, repeats), "HolisticTraceAnalysis", peer, 2)
    with ProcessPoolExecutor(1) as apart:  # a child's peak memory starts from its parent's
        apart.submit(tile_profile, profile, 10**9, file).result()
    yield within("PyTorch trace, tiled to 1 GB", diagnosis_cost(file, 1), 624)


def help_row(repeats: int) -> Row:
    command = [sys.executable, "-X", "importtime", *OVERLAPCHECK[1:], "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    light = "polars" not in imports and "plotly" not in imports
    return "`--help`", str(measure([*OVERLAPCHECK, "--help"], repeats)), "", "no Polars or Plotly import", light


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--export", type=Path, help="an nsys SQLite export, plain, .gz or .xz")
    parser.add_argument("--profile", type=Path, help="a PyTorch profiler trace with ProfilerStep annotations")
    parser.add_argument("--nsys", help="the nsys to compare with")
    parser.add_argument("--hta-python", help="a Python that has HolisticTraceAnalysis 0.5 and pandas 2")
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()

    def rows(folder: Path) -> Iterator[Row]:
        yield help_row(given.repeats)
        yield from stream_rows(folder, given.repeats)
        if given.export:
            yield from export_rows(given.export, given.nsys, folder, given.repeats)
        if given.profile:
            yield from profile_rows(given.profile, given.hta_python, folder, given.repeats)

    print(f"{machine()}\n\n| Work | overlapcheck | Peer | Target | Result |\n|---|---|---|---|---|")
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        for *cells, holds in rows(Path(folder)):
            result = "unchecked" if holds is None else "met" if holds else "missed"
            print(f"| {' | '.join(cells)} | {result} |", flush=True)
            missed |= holds is False
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
