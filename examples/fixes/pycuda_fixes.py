"""Fixes for PyCUDA programs."""

from pathlib import Path

import numpy as np
import pycuda.autoinit
import pycuda.driver as cuda
import pycuda.tools
from harness import case, main, spin
from pycuda.compiler import SourceModule

N, CHUNKS = 1 << 22, 6
relax = SourceModule(Path(__file__).with_name("relax.cu").read_text(), no_extern_c=True).get_function("relax")
relax.prepare("PPii")


def work(x, stream, n=N, rounds=5000, out=None):
    relax.prepared_async_call(((n + 255) // 256, 1), (256, 1, 1), stream, int(x), int(out or x), n, rounds)


def on_host(empty=cuda.pagelocked_empty, count=CHUNKS, size=N):
    arrays = [empty(size, np.float32) for _ in range(count)]
    for i, array in enumerate(arrays):
        array[:] = i
    return arrays


def on_gpu(count=CHUNKS, size=N):
    buffers = [cuda.to_device(np.full(size, i, np.float32)) for i in range(count)]
    cuda.Context.synchronize()  # an upload from pageable memory can return before its data arrives
    return buffers


def to_host(result):
    """The first values of a device buffer, or all of a host array."""
    return cuda.from_device(result, 1024, np.float32) if isinstance(result, cuda.DeviceAllocation) else np.array(result)


@case("pageable-copy", "blocking-copy")
def pinned_upload():
    pageable, buffers, stream = on_host(np.empty), on_gpu(), cuda.Stream()

    def slow():
        for chunk, x in zip(pageable, buffers, strict=True):
            cuda.memcpy_htod(x, chunk)
            work(x, None)
        return buffers

    def load(i, out):
        out[:] = i

    # example: pinned-upload
    chunks = [cuda.pagelocked_empty(N, np.float32) for _ in range(CHUNKS)]  # once, before the loop
    for i, chunk in enumerate(chunks):
        load(i, out=chunk)
    # end

    def fixed():
        # example: pinned-upload async-upload
        for chunk, x in zip(chunks, buffers, strict=True):
            cuda.memcpy_htod_async(x, chunk, stream)  # do not change chunk before the next wait
            work(x, stream)
        # end
        return buffers

    return slow, fixed


@case("pageable-copy")
def pinned_download():
    pageable, inputs, (y,), stream = on_host(np.empty), on_gpu(), on_gpu(1), cuda.Stream()

    def slow():
        for x, result in zip(inputs, pageable, strict=True):
            work(x, stream, out=y)
            cuda.memcpy_dtoh_async(result, y, stream)
        return pageable

    # example: pinned-download
    results = [cuda.pagelocked_empty(N, np.float32) for _ in inputs]  # once, before the loop
    # end

    def fixed():
        # example: pinned-download async-download
        for x, result in zip(inputs, results, strict=True):
            work(x, stream, out=y)
            cuda.memcpy_dtoh_async(result, y, stream)
        stream.synchronize()  # before the host reads any result
        # end
        return results

    return slow, fixed


@case("early-sync")
def deferred_download():
    inputs, (y,), (only,), stream, seen = on_gpu(), on_gpu(1), on_host(count=1), cuda.Stream(), []

    def consume(result):
        seen.append(float(result[-1]))
        spin(1)

    def slow():
        for x in inputs:
            work(x, stream, out=y)
            cuda.memcpy_dtoh_async(only, y, stream)
            stream.synchronize()
            consume(only)
        return [seen[-CHUNKS:]]

    # example: deferred-download
    ring = [(cuda.pagelocked_empty(N, np.float32), cuda.Event()) for _ in range(2)]  # once

    def finish(host, done):
        done.synchronize()
        consume(host)  # it is overwritten two chunks later

    # end

    def fixed():
        # example: deferred-download
        for i, x in enumerate(inputs):
            host, done = ring[i % 2]
            work(x, stream, out=y)
            cuda.memcpy_dtoh_async(host, y, stream)
            done.record(stream)
            if i:
                finish(*ring[(i - 1) % 2])  # while the GPU works on x
        finish(host, done)
        # end
        return [seen[-CHUNKS:]]

    return slow, fixed


@case("pageable-copy")
def upload_ring():
    pageable, buffers, stream = np.empty(N, np.float32), on_gpu(), cuda.Stream()

    def produce(i, out):
        out[:] = i

    def slow():
        for i, x in enumerate(buffers):
            produce(i, out=pageable)
            cuda.memcpy_htod_async(x, pageable, stream)
            work(x, stream)
        return buffers

    # example: upload-ring
    ring = [(cuda.pagelocked_empty(N, np.float32), cuda.Event()) for _ in range(2)]  # once
    # end

    def fixed():
        # example: upload-ring
        for i, x in enumerate(buffers):
            host, uploaded = ring[i % 2]
            uploaded.synchronize()  # its last upload has left
            produce(i, out=host)
            cuda.memcpy_htod_async(x, host, stream)
            uploaded.record(stream)
            work(x, stream)
        # end
        return buffers

    return slow, fixed


@case("blocking-copy")
def keep_on_gpu():
    inputs, (value,), stream, one = on_gpu(), on_gpu(1), cuda.Stream(), np.empty(1, np.float32)

    def step(x, stream):
        spin(0.5)
        work(x, stream, out=value)

    def slow():
        values = []
        for x in inputs:
            step(x, None)
            cuda.memcpy_dtoh(one, value)
            values.append(one[0])
        return [values]

    # example: keep-on-gpu
    values = cuda.pagelocked_empty(len(inputs), np.float32)  # once: a slot for each value
    # end

    def fixed():
        # example: keep-on-gpu
        for i, x in enumerate(inputs):
            step(x, stream)
            cuda.memcpy_dtoh_async(values[i : i + 1], value, stream)
        stream.synchronize()  # before the host reads any value
        # end
        return [values]

    return slow, fixed


def chunk_submitter():
    """A function that uploads, works on and downloads chunk `i`, and the results."""
    chunks, buffers, results = on_host(), on_gpu(), on_host()

    def submit(i, stream):
        cuda.memcpy_htod_async(buffers[i], chunks[i], stream)
        work(buffers[i], stream)
        cuda.memcpy_dtoh_async(results[i], buffers[i], stream)

    return submit, results


@case("early-sync")
def wait_once():
    (submit, results), streams = chunk_submitter(), [cuda.Stream(1) for _ in range(CHUNKS)]

    def slow():
        for i, stream in enumerate(streams):
            submit(i, stream)
            stream.synchronize()
        return results

    def fixed():
        # example: wait-once
        for i, stream in enumerate(streams):
            submit(i, stream)
        for stream in streams:
            stream.synchronize()  # where the host needs the results
        # end
        return results

    return slow, fixed


@case("single-stream")
def stream_per_chunk():
    (submit, results), only = chunk_submitter(), cuda.Stream(1)

    def slow():
        for i in range(CHUNKS):
            submit(i, only)
        return results

    # example: stream-per-chunk
    streams = [cuda.Stream(1) for _ in range(3)]  # once; 1 is non-blocking
    # end

    def fixed():
        # example: stream-per-chunk
        cuda.Context.synchronize()  # shared inputs are ready for every stream
        for i in range(CHUNKS):
            submit(i, streams[i % 3])  # its copies and kernels, on buffers of its own
        cuda.Context.synchronize()  # before the host reads any result
        # end
        return results

    return slow, fixed


@case("broad-sync")
def event_edge():
    chunks, buffers, producer, consumer = on_host(), on_gpu(), cuda.Stream(1), cuda.Stream(1)

    def slow():
        for chunk, x in zip(chunks, buffers, strict=True):
            spin(0.7)
            cuda.memcpy_htod_async(x, chunk, producer)
            cuda.Context.synchronize()
            work(x, consumer)
        return buffers

    # example: event-edge
    done = cuda.Event()  # once
    # end

    def fixed():
        for chunk, x in zip(chunks, buffers, strict=True):
            spin(0.7)
            cuda.memcpy_htod_async(x, chunk, producer)
            # example: event-edge record-first
            done.record(producer)  # first, after the producer's work
            consumer.wait_for_event(done)  # before the consumer's
            # end
            work(x, consumer)
        return buffers

    return slow, fixed


@case("tiny-chunks")
def merged_chunks():
    (host,), (rows,), stream = on_host(count=1, size=64 * 1024), on_gpu(1, 64 * 1024), cuda.Stream(1)

    def slow():
        for i, row in enumerate(host.reshape(64, -1)):
            cuda.memcpy_htod_async(int(rows) + i * row.nbytes, row, stream)
        return [rows]

    def fixed():
        # example: merged-chunks
        cuda.memcpy_htod_async(rows, host, stream)  # one pinned array holds every row
        # end
        return [rows]

    return slow, fixed


@case("default-stream-barrier")
def own_stream():
    (submit, results), flags = chunk_submitter(), on_gpu(size=1024)
    streams = [cuda.Stream() for _ in range(CHUNKS)]

    def slow():
        for i, (flag, stream) in enumerate(zip(flags, streams, strict=True)):
            cuda.memset_d32(flag, 0, 1)
            submit(i, stream)
        return results

    def fixed():
        for i, (flag, stream) in enumerate(zip(flags, streams, strict=True)):
            # example: own-stream-memset
            cuda.memset_d32_async(flag, 0, 1, stream)  # the stream that this chunk's other work is on
            # end
            submit(i, stream)
        return results

    return slow, fixed


@case("implicit-sync")
def scratch_pool():
    (submit, results), streams = chunk_submitter(), [cuda.Stream(1) for _ in range(CHUNKS)]

    def use(i, stream, scratch):
        cuda.memset_d32_async(int(scratch), 0, 1024, stream)
        submit(i, stream)

    def slow():
        for i, stream in enumerate(streams):
            scratch = cuda.mem_alloc(4 * N)
            use(i, stream, scratch)
            scratch.free()
        return results

    # example: scratch-pool
    pools = [pycuda.tools.DeviceMemoryPool() for _ in streams]  # once; a pool ignores streams, so one for each
    # end

    def fixed():
        # example: scratch-pool
        for i, stream in enumerate(streams):
            scratch = pools[i].allocate(4 * N)
            use(i, stream, scratch)
            scratch.free()
        # end
        return results

    return slow, fixed


@case("host-race", racy=True)
def wait_before_reading():
    (_, x), (result,), stream, done = on_gpu(2), on_host(count=1), cuda.Stream(), cuda.Event()

    def racy():
        cuda.memcpy_dtoh_async(result, x, stream)
        float(result[-1])

    def fixed():
        # example: wait-for-copy
        cuda.memcpy_dtoh_async(result, x, stream)
        done.record(stream)
        done.synchronize()  # before the host touches result
        # end
        assert float(result[-1]) == 1

    return racy, fixed


@case("event-misuse", racy=True)
def event_for_each():
    chunks, parts, done = on_host(count=2), on_gpu(2), cuda.Event()
    consumer, *producers = (cuda.Stream(1) for _ in range(3))

    def produce():
        for chunk, part, producer in zip(chunks, parts, producers, strict=True):
            cuda.memcpy_htod_async(part, chunk, producer)

    def racy():
        produce()
        for producer in producers:
            done.record(producer)
        consumer.wait_for_event(done)
        work(parts[0], consumer, rounds=1, out=parts[1])

    def fixed():
        produce()
        # example: event-for-each
        for producer in producers:
            consumer.wait_for_event(cuda.Event().record(producer))
        # end
        work(parts[0], consumer, rounds=1, out=parts[1])

    return racy, fixed


@case("launch-bound")
def graph():
    (source, static_output), stream = on_gpu(2, 1024), cuda.Stream(1)

    def launch_all(stream):
        work(source, stream, 1024, 1, static_output)
        for _ in range(80):
            spin(0.005)
            work(static_output, stream, 1024, 1)
        return [static_output]

    # example: graph
    from cuda.bindings import driver

    launch_all(stream)  # warm up; the graph keeps these buffers and arguments
    driver.cuStreamBeginCapture(stream.handle, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)
    launch_all(stream)
    _, graph = driver.cuStreamEndCapture(stream.handle)
    _, launchable = driver.cuGraphInstantiate(graph, 0)
    # end

    def fixed():
        # example: graph
        (error,) = driver.cuGraphLaunch(launchable, stream.handle)  # from here on, in place of launch_all
        assert error == driver.CUresult.CUDA_SUCCESS, error
        # end
        return [static_output]

    return lambda: launch_all(stream), fixed


if __name__ == "__main__":
    main(cuda.Context.synchronize, to_host)
