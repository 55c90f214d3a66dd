"""What the collector saw of a distributed job: each process's rank, and NCCL's calls."""

import polars as pl

from overlapcheck.tracer.cupti.spool import Record, Spool
from overlapcheck.tracer.launcher import rank_and_size
from overlapcheck.tracer.nccl import collectives_table, from_words


def rank_of(spool: Spool) -> tuple[int | None, int | None]:
    """The rank and the job's size: as the launcher set them, or else as in the process's largest communicator."""
    rank, size = rank_and_size({note.key: note.text for note in spool.notes})
    groups = _payloads(spool).drop_nulls(["communicator", "group_size"])
    if groups.is_empty():
        return rank, size
    largest = groups.sort("group_size", descending=True, maintain_order=True).row(0, named=True)
    # A launcher that counts fewer has only started the nodes, and each of those has spawned its ranks.
    if rank is None or largest["group_size"] > (size or largest["group_size"]):
        return largest["group_rank"], largest["group_size"]
    return rank, size


def recorded_collectives(spool: Spool, calls: pl.DataFrame, ops: pl.DataFrame) -> pl.DataFrame:
    payloads = _payloads(spool)
    if payloads.is_empty():
        return payloads
    return collectives_table(payloads, calls.with_columns(pid=spool.pid), ops.with_columns(pid=spool.pid))


def _payloads(spool: Spool) -> pl.DataFrame:
    records = spool.tables[Record.NCCL]
    names = pl.Series([spool.texts.get(name, "") for name in records["name"]], dtype=pl.String)
    return from_words(records.with_columns(name=names, pid=pl.lit(spool.pid, pl.Int32)))
