"""Synthetic traces with samples of the host. A stack is a tuple of frames, the outermost first."""

from tracebuilder import MS, Program

from overlapcheck.trace.kinds import Library


def own(line, function="<module>", code=None):
    return ({"file": "program.py", "line": line, "function": function, "code": code, "library": None},)


def library(file, function, line=100):
    package = file.partition("/")[0] if "/" in file else "<standard library>"
    return ({"file": file, "line": line, "function": function, "code": None, "library": package},)


NEXT = library("torch/utils/data/dataloader.py", "__next__")
FETCH = library("torch/utils/data/_utils/fetch.py", "fetch")
GET_ITEM = own(12, "__getitem__", "image = decode(self.files[i])")
AWAIT_WORKERS = NEXT + library("torch/utils/data/dataloader.py", "_try_get_data") + library("selectors.py", "select")
TRAINER = own(90, code="trainer.train()") + library("transformers/trainer.py", "train", 1400)


class SampledProgram(Program):
    def __init__(self, cores=16, **info):
        super().__init__(**{"library": Library.PYTORCH} | info)
        self.tables["processes"].append({"pid": self.pid, "role": "gpu", "cores": cores})

    def frame(self, stack):
        parent, frames = None, self.tables["frames"]
        for frame in stack:
            row = frame | {"parent": parent}
            if row not in frames:
                frames.append(row)
            parent = frames.index(row)
        return parent

    def seen(self, ms, stack, state="running", **whose):
        """A thread, by default this one, is at this stack for the coming `ms`. The clock stays."""
        row = {"pid": self.pid, "tid": self.tid, "start_ns": self.now, "end_ns": self.now + int(ms * MS)}
        row |= {"frame": self.frame(stack), "state": state, "holds_gil": state == "running"}
        self.tables["samples"].append(row | whose)

    def runs(self, ms, stack, state="running"):
        self.seen(ms, stack, state)
        self.host(ms)

    def collects(self, ms, stack, generation=2):
        row = {"pid": self.pid, "tid": self.tid, "start_ns": self.now, "end_ns": self.now + int(ms * MS)}
        self.tables["collections"].append(row | {"generation": generation, "frame": self.frame(stack)})
        self.runs(ms, stack)

    def workers(self, count):
        pids = range(100, 100 + count)
        self.tables["processes"] += [{"pid": pid, "parent": self.pid, "role": "loader"} for pid in pids]
        return pids

    def trains(self, ms=5, under=()):
        """Uploads a batch and computes on it."""
        self.runs(0.02, under + own(40, "forward"))
        self.upload(0.01, line=30), self.kernel(ms, line=40)


def place(found):
    return found.location.line, found.location.function
