"""Times the report for a job: in one process for each core, with its page, and on a Dask cluster on this machine.

python benchmarks/ranks.py RANK-0.json RANK-1.json ...

The given traces are copied in turn until there are enough ranks. The three reports must agree, the time must be
linear from a quarter of the ranks, the client must stay under 1 GiB, and the page under 15 MB.
"""

import argparse
import json
import os
import re
import sys
import tempfile
from pathlib import Path

from distributed import LocalCluster
from measuring import OVERLAPCHECK, Cost, machine, measure
from tiling import unpack

MOST_MIB, MOST_PAGE_MB, LINEAR_SLACK = 1024, 15, 1.25


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", type=Path, nargs="+", help="PyTorch profiler traces, plain, .gz or .xz")
    parser.add_argument("--ranks", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=1)
    given = parser.parse_args()
    cores = len(os.sched_getaffinity(0))

    print(f"{machine()}\n\n| Job | Time, and peak memory of one process |\n|---|---|")
    with tempfile.TemporaryDirectory() as temporary:
        folder, result, page = (Path(temporary, name) for name in ("job", "result.json", "job.html"))
        folder.mkdir()
        results, costs = [], []

        def run(label: str, *options: str | Path) -> Cost:
            costs.append(measure([*OVERLAPCHECK, "analyze", folder, "--json", result, *options], given.repeats))
            results.append(json.loads(result.read_text()))
            print(f"| {len(results[-1]['ranks']):,} ranks, {label} | {costs[-1]} |", flush=True)
            return costs[-1]

        add_ranks(given.traces, range(given.ranks // 4), folder)
        quarter = run(f"{cores} local workers")
        add_ranks(given.traces, range(given.ranks // 4, given.ranks), folder)
        growth = run(f"{cores} local workers").wall_s / quarter.wall_s
        run("with `--html`", "--html", page)
        page_mb = page.stat().st_size / 1e6
        with LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster:
            run("2 Dask workers on loopback (memory: the client's)", "--scheduler", cluster.scheduler_address)
    print(f"\nFour times the ranks take {growth:.1f} times as long. The page has {page_mb:.1f} MB.")
    if len(results[1]["ranks"]) != given.ranks or any(each != results[1] for each in results[1:]):
        sys.exit("The reports differ.")
    return int(growth > 4 * LINEAR_SLACK or page_mb > MOST_PAGE_MB or max(cost.peak_mib for cost in costs) > MOST_MIB)


def add_ranks(traces: list[Path], ranks: range, folder: Path) -> None:
    """Each copy gets its rank's number, in a world that holds all copies."""
    for rank in ranks:
        file = unpack(traces[rank % len(traces)], folder / f"rank-{rank}.json")
        text = re.sub(rb'"rank": ?\d+', b'"rank": %d' % rank, file.read_bytes(), count=1)
        file.write_bytes(re.sub(rb'"world_size": ?\d+', b'"world_size": %d' % ranks.stop, text, count=1))


if __name__ == "__main__":
    sys.exit(main())
