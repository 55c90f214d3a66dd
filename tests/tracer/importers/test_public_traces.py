import csv

import polars as pl
from importer_samples import assert_sound

from overlapcheck.tracer.load import load_trace


def test_counts_agree_with_the_index(shared):
    with (shared / "public/index.tsv").open() as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if not row["file"].startswith("nvprof")]
    for row in rows:
        trace = load_trace(shared / "public" / row["file"])
        assert_sound(trace)
        kernels = trace.ops.filter(pl.col("kind").is_in(["kernel", "communication"])).height
        copies = trace.ops.filter(pl.col("kind").is_in(["h2d", "d2h", "d2d", "p2p", "h2h", "migration"])).height
        assert (kernels, copies) == (int(row["kernels"]), int(row["copies"])), row["file"]
