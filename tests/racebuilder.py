"""Makes small synthetic race passes: a `Program` whose operations name the memory they touch.

p = Pass()
x = p.alloc()
p.kernel(writes=[x], stream=1), p.kernel(reads=[x], stream=2)
assert rules(p) == ["missing-edge"]
"""

from dataclasses import dataclass, replace

from tracebuilder import NO_DUPLEX_LOSS, Program

from overlapcheck.analyzers.diagnose import diagnose
from overlapcheck.analyzers.settings import Settings

MIB = 1 << 20


@dataclass(frozen=True)
class Buffer:
    address: int
    bytes: int
    block_end: int
    row: dict

    def part(self, index, of):
        return replace(self, address=self.address + index * self.bytes // of, bytes=self.bytes // of)


class Pass(Program):
    def __init__(self, watched=False, **info):
        super().__init__(race_pass=True, **info)
        self.watched, self.next_address = watched, 0x7F00_0000_0000

    def site(self, line, code=None):
        if line is None:
            return None
        site = {"file": "program.py", "line": line, "code": code}
        if site not in self.tables["sites"]:
            self.tables["sites"].append(site)
        return self.tables["sites"].index(site)

    def alloc(self, size=MIB, memory="device", allocator="cuda", stream=None, line=None, at=None):
        """`at` is a freed buffer whose memory is handed out again."""
        address = at.address if at else self.next_address
        self.next_address += 0 if at else size
        if allocator in ("cuda", "stream_ordered"):
            self.call("cuMemAlloc" if allocator == "cuda" else "cuMemAllocAsync", line=line, stream=stream)
        row = {"pid": self.pid, "address": address, "bytes": size, "memory": memory, "allocator": allocator}
        row |= {"start_ns": self._moment() - 10, "tid": self.tid, "stream": stream, "site": self.site(line)}
        self.tables["allocations"].append(row)
        return Buffer(address, size, address + size, row)

    def pinned(self, size=MIB, **where):
        return self.alloc(size, "pinned", **where)

    def free(self, buffer, stream=None, line=None):
        if buffer.row["allocator"] in ("cuda", "stream_ordered"):
            name, until = ("cuMemFree", self.drained()) if stream is None else ("cuMemFreeAsync", 0)
            self.call(name, until, line, stream=stream)
            end_ns = self.now - 1
        else:
            end_ns = self._moment()
        buffer.row.update(end_ns=end_ns, free_tid=self.tid, free_stream=stream, free_site=self.site(line))

    def access(self, op, mode, buffer, **columns):
        row = {"pid": self.pid, "tid": self.tid, "time_ns": self.tables["calls"][-1]["start_ns"], "mode": mode}
        row |= {"correlation": op["correlation"], "address": buffer.address, "bytes": buffer.bytes, "exact": True}
        self.tables["accesses"].append(row | columns)

    def kernel(self, ms=1, stream=1, reads=(), writes=(), **columns):
        """A read is a pointer, known only up to its block's end. A write is a range that was seen to change."""
        op = super().kernel(ms, stream, **columns)
        for buffer in reads:
            self.access(
                op, "read", buffer, bytes=buffer.block_end - buffer.address, exact=False, pointer=buffer.address
            )
        for buffer in writes:
            self.access(op, "write", buffer, pointer=buffer.address)
        return op

    def send(self, device, host=None, stream=1, ms=1, **columns):
        """An upload. Without `host`, from pageable memory."""
        op = self.upload(ms, stream, pageable=host is None, **columns)
        self.access(op, "write", device)
        if host:
            self.access(op, "read", host, watched=self.watched)
        return op

    def fetch(self, device, host=None, stream=1, ms=1, **columns):
        op = self.download(ms, stream, pageable=host is None, **columns)
        self.access(op, "read", device)
        if host:
            self.access(op, "write", host, watched=self.watched)
        return op

    def touch(self, buffer, mode="read", line=None, code=None):
        """The host reads or writes the buffer's first byte."""
        row = {"pid": self.pid, "tid": self.tid, "time_ns": self._moment(), "site": self.site(line, code)}
        self.tables["accesses"].append(row | {"mode": mode, "address": buffer.address, "bytes": 1, "exact": True})

    def edge(self, producer, consumer, event=None):
        event = event or 1000 + len(self.tables["calls"])
        self.record(event, producer), self.wait(consumer, event)

    def both_runs(self, **race_info):
        """The diagnosis of `run --races`, with this program as the timed run and as the race pass."""
        checked = self.trace()
        timed = replace(
            checked,
            info=replace(checked.info, race_pass=False),
            accesses=checked.accesses.clear(),
            allocations=checked.allocations.clear(),
            race_trace=replace(checked, info=replace(checked.info, **race_info)),
        )
        return diagnose(timed, Settings(calibrations=NO_DUPLEX_LOSS))

    def _moment(self):
        self.now += 20
        return self.now - 10


def rules(program):
    """The rule of each finding, notes included."""
    return [finding.rule for finding in program.diagnose().findings]


def lines(finding):
    return {party.role: party.location.line for party in finding.participants}


def only(p):
    (found,) = p.diagnose().findings
    return found


def role_streams(edges, steps=3, **options):
    p = Pass(**options)
    chunks = [(p.pinned(line=1), p.alloc(line=2), p.pinned(line=3)) for _ in range(4)]
    for _ in p.steps(steps):
        for source, device, result in chunks:
            p.send(device, source, 1, line=10)
            if edges:
                p.edge(1, 2)
            p.kernel(2, writes=[device], stream=2, line=11)
            if edges:
                p.edge(2, 3)
            p.fetch(device, result, 3, line=12)
    return p
