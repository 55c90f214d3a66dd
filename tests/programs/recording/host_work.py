"""Host work of each kind that the sampler tells apart, between launches: `host_work.py CASE`."""

import gc
import multiprocessing
import os
import sys
import threading
import time

from driver_calls import launch, start

PART_S = 0.04


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end: pass  # site: spin  # fmt: skip  # noqa: E701


def spin_in_generator():
    yield spin(
        PART_S,
    )


def states():
    reading, writing = os.pipe()
    launch()
    list(spin_in_generator())  # site: runs
    time.sleep(PART_S)  # site: sleeps
    threading.Timer(PART_S, os.write, [writing, b"x"]).start()
    os.read(reading, 1)  # site: reads
    gc.collect()  # site: collects
    rival = threading.Thread(target=spin, args=[2 * PART_S])
    rival.start()
    while rival.is_alive():
        launch()  # site: contends


def around_the_calls():
    import nvtx

    for _ in range(3):
        with nvtx.annotate("step"):
            spin(PART_S)  # site: prepares
            gc.collect()
            launch()
            gc.collect()
            spin(PART_S)  # site: tidies


def prepare_batch():
    spin(5 * PART_S)  # site: worker


def workers():
    launch()
    processes = [multiprocessing.get_context(method).Process(target=prepare_batch) for method in ("fork", "spawn")]
    for process in processes:
        process.start()
    for process in processes:
        process.join()


def churn():
    """Frames, code objects and threads are freed as fast as they can be, under the sampler's eyes."""

    def recurse(depth):
        return sum(each for each in map(recurse, [depth - 1])) if depth else eval(compile("1", f"<{end}>", "eval"))

    launch()
    end = time.process_time() + 5 * PART_S
    while time.process_time() < end:
        threads = [threading.Thread(target=recurse, args=[depth]) for depth in (3, 40, 150)]
        for thread in threads:
            thread.start()
        recurse(150)
        for thread in threads:
            thread.join()


if __name__ == "__main__":
    start()
    globals()[sys.argv[1]]()
    launch()
