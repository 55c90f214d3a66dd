"""Fixes for CuPy programs."""

from pathlib import Path

import cupy as cp
import cupyx
import numpy as np
from harness import case, main, spin

N, CHUNKS = 1 << 22, 6
relax = cp.RawKernel(Path(__file__).with_name("relax.cu").read_text(), "relax")


def work(x, rounds=5000):
    y = cp.empty_like(x)
    relax(((x.size + 255) // 256,), (256,), (x, y, np.int32(x.size), np.int32(rounds)))
    return y


def step(x):
    """Half a millisecond of Python, and then the kernel."""
    spin(0.5)
    return work(x)


def on_host(empty=np.empty, count=CHUNKS, size=N):
    arrays = [empty(size, np.float32) for _ in range(count)]
    for i, array in enumerate(arrays):
        array[:] = i
    return arrays


def on_gpu():
    return [cp.full(N, i, np.float32) for i in range(CHUNKS)]


@case("pageable-copy")
def pinned_upload():
    pageable, stream = on_host(), cp.cuda.get_current_stream()

    def load(i, out):
        out[:] = i

    # example: pinned-upload
    chunks = [cupyx.empty_pinned(N, np.float32) for _ in range(CHUNKS)]  # once, before the loop
    for i, chunk in enumerate(chunks):
        load(i, out=chunk)
    # end

    def fixed():
        outputs = []
        # example: pinned-upload async-upload
        for chunk in chunks:
            x = cp.empty(chunk.shape, chunk.dtype)
            x.set(chunk, stream)  # do not change chunk before the next wait
            outputs.append(work(x))
        # end
        return outputs

    return lambda: [work(cp.asarray(chunk)) for chunk in pageable], fixed


@case("pageable-copy", "blocking-copy")
def pinned_download():
    inputs, stream = on_gpu(), cp.cuda.get_current_stream()
    # example: pinned-download
    results = [cupyx.empty_pinned(N, np.float32) for _ in inputs]  # once, before the loop
    # end

    def fixed():
        # example: pinned-download async-download
        for x, result in zip(inputs, results, strict=True):
            work(x).get(out=result, blocking=False)
        stream.synchronize()  # the current stream, before the host reads any result
        # end
        return results

    return lambda: [work(x).get() for x in inputs], fixed


@case("blocking-copy")
def deferred_download():
    inputs, stream, seen = on_gpu(), cp.cuda.get_current_stream(), []
    only = cupyx.empty_pinned(N, np.float32)

    def consume(result):
        seen.append(float(result[-1]))
        spin(1)

    def slow():
        for x in inputs:
            consume(work(x).get(out=only))
        return [seen[-CHUNKS:]]

    # example: deferred-download
    ring = [(cupyx.empty_pinned(N, np.float32), cp.cuda.Event()) for _ in range(2)]  # once

    def finish(host, done):
        done.synchronize()
        consume(host)  # it is overwritten two chunks later

    # end

    def fixed():
        # example: deferred-download
        for i, x in enumerate(inputs):
            host, done = ring[i % 2]
            work(x).get(out=host, blocking=False)
            done.record(stream)  # the current stream
            if i:
                finish(*ring[(i - 1) % 2])  # while the GPU works on x
        finish(host, done)
        # end
        return [seen[-CHUNKS:]]

    return slow, fixed


@case("pageable-copy")
def upload_ring():
    pageable, stream = np.empty(N, np.float32), cp.cuda.get_current_stream()

    def produce(i, out):
        out[:] = i

    def slow():
        outputs = []
        for i in range(CHUNKS):
            produce(i, out=pageable)
            x = cp.empty(N, np.float32)
            x.set(pageable, stream)
            outputs.append(work(x))
        return outputs

    # example: upload-ring
    ring = [(cupyx.empty_pinned(N, np.float32), cp.cuda.Event()) for _ in range(2)]  # once
    # end

    def fixed():
        outputs = []
        # example: upload-ring
        for i in range(CHUNKS):
            host, uploaded = ring[i % 2]
            uploaded.synchronize()  # its last upload has left
            produce(i, out=host)
            x = cp.empty(N, np.float32)
            x.set(host, stream)  # the current stream
            uploaded.record(stream)
            outputs.append(work(x))
        # end
        return outputs

    return slow, fixed


@case("early-sync")
def keep_on_gpu():
    inputs = on_gpu()

    def fixed():
        # example: keep-on-gpu
        peaks = [step(x).max() for x in inputs]  # not float(...): each stays on the GPU
        peaks = cp.stack(peaks).get()  # once, after the loop
        # end
        return [peaks]

    return lambda: [[float(step(x).max()) for x in inputs]], fixed


@case("early-sync")
def wait_once():
    inputs, stream = on_gpu(), cp.cuda.get_current_stream()

    def slow():
        outputs = []
        for x in inputs:
            outputs.append(step(x))
            stream.synchronize()
        return outputs

    def fixed():
        # example: wait-once
        outputs = [step(x) for x in inputs]
        stream.synchronize()  # once, where the host needs the results
        # end
        return outputs

    return slow, fixed


@case("broad-sync")
def event_edge():
    chunks, inputs = on_host(cupyx.empty_pinned), on_gpu()
    producer, consumer = cp.cuda.Stream(non_blocking=True), cp.cuda.Stream(non_blocking=True)

    def slow():
        outputs = []
        for chunk, x in zip(chunks, inputs, strict=True):
            spin(0.7)
            x.set(chunk, producer)
            cp.cuda.Device().synchronize()
            with consumer:
                outputs.append(work(x))
        return outputs

    def fixed():
        outputs = []
        for chunk, x in zip(chunks, inputs, strict=True):
            spin(0.7)
            x.set(chunk, producer)
            # example: event-edge
            consumer.wait_event(producer.record())  # after the producer's work, before the consumer's
            # end
            with consumer:
                outputs.append(work(x))
        return outputs

    return slow, fixed


@case("single-stream")
def stream_per_chunk():
    chunks, results = on_host(cupyx.empty_pinned), on_host(cupyx.empty_pinned)

    def slow():
        for chunk, result in zip(chunks, results, strict=True):
            x = cp.empty(chunk.shape, chunk.dtype)
            x.set(chunk, cp.cuda.get_current_stream())
            work(x).get(out=result, blocking=False)
        return results

    # example: stream-per-chunk
    streams = [cp.cuda.Stream(non_blocking=True) for _ in range(3)]  # once
    # end

    def fixed():
        # example: stream-per-chunk
        cp.cuda.Device().synchronize()  # shared inputs are ready for every stream
        for i, (chunk, result) in enumerate(zip(chunks, results, strict=True)):  # both pinned
            with streams[i % 3] as stream:
                x = cp.empty(chunk.shape, chunk.dtype)
                x.set(chunk, stream)
                work(x).get(out=result, blocking=False)
        cp.cuda.Device().synchronize()  # before the host reads any result
        # end
        return results

    return slow, fixed


@case("tiny-chunks")
def merged_chunks():
    host, rows = cupyx.empty_pinned((64, 1024), np.float32), cp.empty((64, 1024), np.float32)
    host[:], stream = np.arange(64)[:, None], cp.cuda.get_current_stream()

    def slow():
        for i in range(64):
            rows[i].set(host[i], stream)
        return [rows]

    def fixed():
        # example: merged-chunks
        rows.set(host, stream)  # one pinned array holds every row; index it on the GPU
        # end
        return [rows]

    return slow, fixed


@case("default-stream-barrier")
def own_stream():
    chunks, inputs, streams = on_host(cupyx.empty_pinned), on_gpu(), [cp.cuda.Stream() for _ in range(CHUNKS)]

    def slow():
        outputs = []
        for chunk, x, stream in zip(chunks, inputs, streams, strict=True):
            x.set(chunk, stream)
            outputs.append(work(x))
        return outputs

    def fixed():
        outputs = []
        for chunk, x, stream in zip(chunks, inputs, streams, strict=True):
            x.set(chunk, stream)
            # example: own-stream
            with stream:  # the one that this chunk's other work is on
                outputs.append(work(x))
            # end
        return outputs

    return slow, fixed


@case("stream-priority")
def priority():
    bulk, request = cp.ones(8 * N, np.float32), cp.ones(1 << 16, np.float32)
    background, ordinary = cp.cuda.Stream(non_blocking=True), cp.cuda.Stream(non_blocking=True)
    # example: priority
    urgent = cp.cuda.Stream(non_blocking=True, priority=-1)  # once; a lower number runs first
    # end

    def serve(stream):
        with background:
            batch = work(bulk)
        with stream:
            answer = work(request)
        stream.synchronize()
        spin(3)
        return [batch[-8:], answer]

    return lambda: serve(ordinary), lambda: serve(urgent)


@case("host-race", racy=True)
def wait_before_reading():
    x, result, stream = cp.ones(N, np.float32), cupyx.zeros_pinned(N, np.float32), cp.cuda.Stream()

    def racy():
        x.get(stream, out=result, blocking=False)
        float(result[-1])

    def fixed():
        # example: wait-for-copy
        x.get(stream, out=result, blocking=False)
        done = stream.record()
        done.synchronize()  # before the host touches result
        # end
        assert float(result[-1]) == 1

    return racy, fixed


@case("event-misuse", racy=True)
def record_first():
    (chunk,), x, done = on_host(cupyx.empty_pinned, 1), cp.ones(N, np.float32), cp.cuda.Event()
    producer, consumer = cp.cuda.Stream(non_blocking=True), cp.cuda.Stream(non_blocking=True)

    def racy():
        x.set(chunk, producer)
        consumer.wait_event(done)
        done.record(producer)
        with consumer:
            return work(x, 1)

    def fixed():
        x.set(chunk, producer)
        # example: record-first
        done.record(producer)  # first
        consumer.wait_event(done)
        # end
        with consumer:
            return work(x, 1)

    return racy, fixed


@case("event-misuse", racy=True)
def event_for_each():
    chunks, parts, done = on_host(cupyx.empty_pinned, 2), on_gpu()[:2], cp.cuda.Event()
    consumer, *producers = (cp.cuda.Stream(non_blocking=True) for _ in range(3))

    def produce():
        for chunk, part, producer in zip(chunks, parts, producers, strict=True):
            part.set(chunk, producer)

    def racy():
        produce()
        for producer in producers:
            done.record(producer)
        consumer.wait_event(done)
        with consumer:
            return parts[0] + parts[1]

    def fixed():
        produce()
        # example: event-for-each
        for producer in producers:
            consumer.wait_event(producer.record())  # makes an event of its own
        # end
        with consumer:
            return parts[0] + parts[1]

    return racy, fixed


@case("buffer-lifetime", racy=True)
def wait_before_dropping():
    owner, user = cp.cuda.Stream(non_blocking=True), cp.cuda.Stream(non_blocking=True)

    def racy():
        with owner:
            x = cp.ones(N, np.float32)
            user.wait_event(owner.record())
            with user:
                y = work(x, 1)
            del x
            return y, cp.full(N, 2, np.float32)

    def fixed():
        with owner:
            x = cp.ones(N, np.float32)
            user.wait_event(owner.record())
            with user:
                y = work(x, 1)
            # example: keep-alive
            owner.wait_event(user.record())  # before the array is dropped; owner is where it was allocated
            # end
            del x
            return y, cp.full(N, 2, np.float32)

    return racy, fixed


@case("launch-bound")
def graph():
    batch = cp.ones(4096, np.float32)

    def step(x):
        for _ in range(40):
            x = cp.sin(x) + 1
        return x

    # example: graph
    static_input = batch.copy()
    stream = cp.cuda.Stream()  # keep it for this graph, whose temporary arrays stay in its pool
    with stream:
        step(static_input)  # warm up
        stream.begin_capture()
        static_output = step(static_input)
        graph = stream.end_capture()
    # end

    def fixed():
        # example: graph
        static_input[...] = batch  # from here on, for each batch
        graph.launch()  # on the current stream
        output = static_output.copy()  # the next launch overwrites it
        # end
        return [output]

    return lambda: [step(batch)], fixed


if __name__ == "__main__":
    main(cp.cuda.runtime.deviceSynchronize, lambda result: np.array(cp.asnumpy(result)))
