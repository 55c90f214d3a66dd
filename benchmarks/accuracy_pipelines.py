"""Seeded random pipelines for `accuracy.py`.

accuracy_pipelines.py SEED COUNT slow|fixed    runs each in turn; those that need CUDA_LAUNCH_BLOCKING only if it is set
"""

import hashlib
import itertools
import os
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

STREAMS = 8  # of each kind: one for every hardware queue
MOST_BYTES = 512 << 20
STEPS = 5
SHAPES = ("compute-bound", "upload-bound", "download-bound", "balanced", "host-bound")
FIXED_FORMS = ("fixed", "ahead")  # the second is for plans that also lift the wait at each step's end
FAULT_SETS = (
    ("early-sync",),
    ("pageable-copy",),
    ("single-stream",),
    ("default-stream-barrier",),
    ("broad-sync",),
    ("blocking-copy",),
    ("implicit-sync",),
    ("launch-blocking",),
    ("early-sync", "single-stream"),
    ("early-sync", "pageable-copy"),
    ("implicit-sync", "single-stream"),
    ("blocking-copy", "pageable-copy", "single-stream"),
)


@dataclass(frozen=True)
class Pipeline:
    name: str
    shape: str
    faults: tuple[str, ...]
    chunks: int
    upload_bytes: int
    """Of one chunk, like the next two."""
    download_bytes: int
    hashed_bytes: int
    """The host's own work before it submits the chunk."""
    rounds: int
    streams: int
    threads: int
    roles: bool
    """One stream each for uploads, kernels and downloads, instead of chunks dealt out to streams."""

    def fixed(self) -> "Pipeline":
        """What the advice says: pinned memory, async copies, a stream for each chunk or role, one wait at the end."""
        streams = STREAMS // self.threads if "single-stream" in self.faults else self.streams
        return replace(self, faults=(), streams=streams)


def generate(seed: int, count: int) -> list[Pipeline]:
    """Every set of faults comes up equally often; the rest is drawn at random."""
    rng = random.Random(seed)
    pipelines = []
    for index in range(count):
        faults, shape = FAULT_SETS[index % len(FAULT_SETS)], rng.choice(SHAPES)
        threads, chunks = rng.choice([1, 1, 1, 2]), rng.choice([4, 6, 8, 12, 16, 24])
        size = min(round(2 ** rng.uniform(2.5, 6)) << 20, MOST_BYTES // chunks >> 20 << 20)
        small = size // rng.choice([2, 4, 16])
        upload_bytes = small if shape == "download-bound" else size
        download_bytes = {"download-bound": size, "upload-bound": small}.get(shape) or rng.choice([size, small])
        # On an H100, 2100 rounds over a buffer take about as long as copying it, and hashing is 40 times slower.
        low, high = {"compute-bound": (1.5, 4), "balanced": (0.8, 1.25), "host-bound": (0.5, 1.5)}.get(
            shape, (0.2, 0.7)
        )
        host_share = rng.uniform(1.5, 3) * threads if shape == "host-bound" else rng.choice([0, 0, 0.2])
        pipelines.append(
            Pipeline(
                name=f"pipeline{index:02}",
                shape=shape,
                faults=faults,
                chunks=chunks,
                upload_bytes=upload_bytes,
                download_bytes=download_bytes,
                hashed_bytes=round(host_share * size / 40),
                rounds=round(2100 * rng.uniform(low, high)),
                streams=1 if "single-stream" in faults else rng.randint(3, STREAMS // threads),
                threads=threads,
                roles="broad-sync" in faults,
            )
        )
    return pipelines


class Machine:
    """Buffers and streams made once, since pinning memory takes longer than running a pipeline."""

    def __init__(self) -> None:
        import numpy as np
        import pycuda.autoinit
        import pycuda.driver as cuda

        from overlapcheck.workloads.chunks import BLOCKING, NON_BLOCKING, load_kernel

        self.cuda, self.context = cuda, pycuda.autoinit.context
        self.kernel = load_kernel("smooth.cu", "smooth").prepare("Pii")
        self.pinned = [cuda.pagelocked_zeros(MOST_BYTES, np.uint8) for _ in range(2)]
        self.pageable = [np.full(MOST_BYTES, 0, np.uint8) for _ in range(2)]
        self.device, self.flag = cuda.mem_alloc(MOST_BYTES), cuda.mem_alloc(4)
        self.non_blocking = [cuda.Stream(NON_BLOCKING) for _ in range(STREAMS)]
        self.blocking = [cuda.Stream(BLOCKING) for _ in range(STREAMS)]
        self.events = [cuda.Event(cuda.event_flags.DISABLE_TIMING) for _ in range(STREAMS)]
        self.text = memoryview(bytes(range(256)) * (1 << 16))
        self.pool = ThreadPoolExecutor(2)

    def step(self, pipeline: Pipeline, waits: bool = True) -> None:
        if pipeline.threads == 1:
            self.submit(pipeline, 0)
        else:
            list(self.pool.map(self.submit_from_thread, [pipeline] * pipeline.threads, range(pipeline.threads)))
        if waits:
            self.cuda.Context.synchronize()  # ends the step

    def submit_from_thread(self, pipeline: Pipeline, thread: int) -> None:
        self.context.push()
        try:
            self.submit(pipeline, thread)
        finally:
            self.context.pop()

    def submit(self, pipeline: Pipeline, thread: int) -> None:
        cuda, faults = self.cuda, pipeline.faults
        sources, targets = self.pageable if "pageable-copy" in faults else self.pinned
        # A synchronous copy runs on the legacy stream, so it follows its kernel only where that stream is blocking.
        streams = self.blocking if {"default-stream-barrier", "blocking-copy"} & set(faults) else self.non_blocking
        streams = streams[thread * pipeline.streams :][: pipeline.streams]
        if "single-stream" in faults:
            streams = [None] if "blocking-copy" in faults else self.non_blocking[:1]
        size = max(pipeline.upload_bytes, pipeline.download_bytes)
        for turn, chunk in enumerate(range(thread, pipeline.chunks, pipeline.threads)):
            up, run, down = streams[:3] if pipeline.roles else [streams[turn % len(streams)]] * 3
            at = chunk * size
            buffer = int(self.device) + at
            hashlib.sha256(self.text[: pipeline.hashed_bytes]).digest()
            cuda.memcpy_htod_async(buffer, sources[at : at + pipeline.upload_bytes], up)
            self.hand_over(pipeline, thread, up, run)
            self.kernel.prepared_async_call((size // 1024, 1), (256, 1, 1), run, buffer, size // 4, pipeline.rounds)
            self.hand_over(pipeline, thread, run, down)
            if "blocking-copy" in faults:
                cuda.memcpy_dtoh(targets[at : at + pipeline.download_bytes], buffer)
            else:
                cuda.memcpy_dtoh_async(targets[at : at + pipeline.download_bytes], buffer, down)
            if "early-sync" in faults:
                down.synchronize()
            if "default-stream-barrier" in faults:
                cuda.memset_d32_async(self.flag, chunk, 1)
            if "implicit-sync" in faults:
                cuda.mem_alloc(4 << 20).free()

    def hand_over(self, pipeline: Pipeline, thread: int, producer, consumer) -> None:
        if "broad-sync" in pipeline.faults:
            self.cuda.Context.synchronize()
        elif pipeline.roles:
            consumer.wait_for_event(self.events[thread].record(producer))


def time_steps(machine: Machine, pipeline: Pipeline, form: str, name: str) -> None:
    import nvtx
    from stopwatch import report

    with nvtx.annotate(pipeline.name):
        with nvtx.annotate("warmup"):
            machine.step(pipeline)
        start_s = time.perf_counter()
        for number in range(1, STEPS + 1):
            with nvtx.annotate("step"):
                machine.step(pipeline, waits=form != "ahead" or number == STEPS)
        mean_ms = (time.perf_counter() - start_s) * 1000 / STEPS
    report(name, mean_ms)


def main() -> None:
    from stopwatch import NAME, take_turns

    pipelines, form = generate(int(sys.argv[1]), int(sys.argv[2])), sys.argv[3]
    if form == "fixed":
        pipelines = [pipeline.fixed() for pipeline in pipelines]
    blocking, machine = "CUDA_LAUNCH_BLOCKING" in os.environ, Machine()
    own = [each for each in pipelines if ("launch-blocking" in each.faults) == blocking]
    runs = itertools.product(own, FIXED_FORMS if form == "fixed" else [form])
    take_turns((f"{each.name}-{its}-{NAME}", partial(time_steps, machine, each, its)) for each, its in runs)


if __name__ == "__main__":
    main()
