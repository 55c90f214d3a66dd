"""Makes small synthetic jobs: one `tracebuilder.Program` for each rank, and collectives that end together.

job = Ranks(2)
for _ in job.steps():
    job[1].host(40)
    job.each(lambda p: p.kernel(10)), job.collective(2)
"""

from contextlib import ExitStack
from dataclasses import replace

import polars as pl
from tracebuilder import MS, Program

from overlapcheck.analyzers.diagnose_ranks import diagnose_rank
from overlapcheck.analyzers.jobs.merge import merge_ranks
from overlapcheck.analyzers.settings import Settings
from overlapcheck.trace.model import make_trace
from overlapcheck.trace.schema import TABLES

MIB = 1 << 20


class Ranks(list):
    """`metadata` is "sequence" as the recorder has it, "communicator" as PyTorch has, or None."""

    def __init__(self, count, metadata="sequence", **info):
        super().__init__(Program(rank=rank, **info) for rank in range(count))
        self.metadata, self.counts = metadata, {}
        for rank, p in enumerate(self):
            p.pid = p.tid = 100 + rank
            p.device = rank

    def each(self, write):
        for p in self:
            write(p)

    def steps(self, count=4, sync=True):
        for number in range(count):
            with ExitStack() as ranges:
                for p in self:
                    ranges.enter_context(p.range())
                yield number
                if sync:
                    self.each(Program.sync)

    def collective(self, ms, ranks=None, stream=1, kind="all-reduce", size=MIB, line=90):
        ranks = list(range(len(self)) if ranks is None else ranks)
        name = "ncclKernel_" + ("SendRecv" if kind == "send" else kind.title().replace("-", ""))
        end_ns = max(self[rank]._ready(stream) for rank in ranks) + ms * MS
        sequence = self.counts[str(ranks)] = self.counts.get(str(ranks), -1) + 1
        for place, rank in enumerate(ranks):
            p = self[rank]
            op = p.op(
                "cuLaunchKernel", "communication", (end_ns - p._ready(stream)) / MS, stream, None, name=name, line=line
            )
            row = {"pid": p.pid, "correlation": op["correlation"], "kind": kind, "bytes": size}
            row |= {"communicator": str(ranks), "group_size": len(ranks), "group_rank": place}
            if kind == "send":
                row |= {"kind": ["send", "receive"][place], "peer": 1 - place}
            if self.metadata:
                p.tables["collectives"].append(row | {"sequence": sequence if self.metadata == "sequence" else None})

    def traces(self, from_ms=None):
        """Each on a clock of its own. `from_ms` gives some ranks a profiler that started late."""
        for rank, p in enumerate(self):
            trace, since_ns = p.trace(), (from_ms or {}).get(rank, 0) * MS
            tables = trace.tables()
            for name in ("calls", "ops", "ranges"):
                kept = tables[name].filter(pl.col("start_ns") >= since_ns)
                tables[name] = kept.with_columns(pl.col("start_ns", "end_ns") + rank * 12_345_678)
            yield make_trace(trace.info, **tables)

    def one_trace(self):
        """All ranks in one trace, which does not number them. They must have made their calls on the same lines."""
        traces = [p.trace() for p in self]
        tables = {name: pl.concat(getattr(trace, name) for trace in traces) for name in TABLES}
        return make_trace(replace(traces[0].info, rank=None), **tables | {"sites": traces[0].sites})

    def summaries(self, from_ms=None, **settings):
        settings = Settings(**{"range": "step"} | settings)
        return [diagnose_rank(trace, settings, f"rank{n}")[0] for n, trace in enumerate(self.traces(from_ms))]

    def judge(self, from_ms=None, **settings):
        return merge_ranks(self.summaries(from_ms, **settings), settings=Settings(**settings))


def data_parallel(count=2, late=None, steps=4, compute=None, **options):
    """10 ms of compute and 0.3 of communication. `late(rank, step)` is host time before it."""
    job = Ranks(count, **options)
    for step in job.steps(steps):
        for rank, p in enumerate(job):
            p.kernel(0.01, name="first", line=10), p.host(late(rank, step) if late else 0)
            p.kernel(compute(rank) if compute else 10, line=20)
        job.collective(0.3)
    return job


def warnings_of(job):
    return {shared.finding.rule: shared for shared in job.findings if shared.finding.severity != "note"}


def late_ranks(job):
    return sorted(found.rank.number for found in job.stragglers)
