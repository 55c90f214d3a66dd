"""Touches memory through the fake driver: `memory_calls.py CASE`."""

import ctypes
import faulthandler
import os
import signal
import struct
import sys
import tempfile
import threading
from ctypes import byref, c_size_t, c_uint32, c_void_p

from driver_calls import create, cuda, start

PAGE = 4096


def allocate(function, size, *flags):
    address = c_void_p()
    function(byref(address), c_size_t(size), *flags)
    return address.value


def device(size=PAGE):
    return allocate(cuda.cuMemAlloc_v2, size)


def pinned(size=PAGE):
    return memoryview((ctypes.c_char * size).from_address(allocate(cuda.cuMemHostAlloc, size, 0))).cast("B")


def address_of(view):
    return c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(view)))


def stream(non_blocking=1):
    return create(cuda.cuStreamCreate, non_blocking)


def download(view, on):
    cuda.cuMemcpyDtoHAsync_v2(address_of(view), c_void_p(device(len(view))), c_size_t(len(view)), on)


def upload(view, on):
    cuda.cuMemcpyHtoDAsync_v2(c_void_p(device(len(view))), address_of(view), c_size_t(len(view)), on)


def launch(name, *values, on=None):
    kernel = c_void_p()
    cuda.cuModuleGetFunction(byref(kernel), None, name)
    cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, on, (c_void_p * len(values))(*map(ctypes.addressof, values)), None)


def store(out, source, value, offset=0, count=256, stride=1, on=None):
    launch(b"store", c_void_p(out), c_void_p(source), *map(c_uint32, (offset, count, stride, value)), on=on)


def save(view):
    with tempfile.TemporaryFile(buffering=0) as file:
        assert file.write(view) == len(view)


def kernels():
    out, source, other = device(), device(), device()
    store(out + 1024, source, 1)
    store(out + 1024, source, 1)  # the same values again
    store(other, other, 2)  # in place
    store(out + 2048, source, 3, stride=2)
    store(other, source, 4, offset=512)
    cuda.cuMemFree_v2(c_void_p(out))


def rewrite_first():
    out, source = device(), device()
    store(out, source, 0)
    store(out, source, 1)


def leftovers():
    out, source, other = device(), device(), device()
    for value in (1, 2):
        words = [7, other, other + 100, *[0] * 10, 7, out, source]
        launch(b"store_job", ctypes.create_string_buffer(struct.pack("16Q4I", *words, 0, 256, 1, value)))


def pytorch_leftovers():
    out, source, other = device(), device(), device()
    layouts = {
        b"_ZN2at6native13reduce_kernelEv": [other, source, out, other],
        b"_ZN2at6native18elementwise_kernelEv": [other, other, out, source],
    }
    for value, (name, words) in enumerate(layouts.items(), 1):
        launch(name, ctypes.create_string_buffer(struct.pack("16Q4I", *[7] * 12, *words, 0, 256, 1, value)))


def loop():
    out, source = device(), device()
    for step in range(1, 201):
        store(out, source, step, count=1024)
    print(ctypes.c_int.in_dll(cuda, "fake_probes").value)


def pitched():
    x, y, size = device(1 << 16), device(1 << 16), c_size_t
    cuda.cuMemsetD2D16Async(c_void_p(x), size(512), 0, size(10), size(3), None)

    def side(address, column, row, layer):
        return [column, row, layer, 0, 2, 0, address, 0, 0, 256, 8]

    copy = struct.pack("25Q", *side(x, 16, 1, 2), *side(y, 0, 0, 0), 32, 4, 2)
    cuda.cuMemcpy3DAsync_v2(copy, None)


def touches():
    result, staging, side = pinned(100), pinned(2 * PAGE), stream()
    download(result, side)
    upload(staging, side)
    assert staging[5] == 0
    cuda.cuStreamSynchronize(stream())
    assert result[7] == 0  # site: read
    staging[PAGE] = 1  # site: refill
    download(result, side)

    def read():
        result[9]  # site: thread

    thread = threading.Thread(target=read)
    thread.start()
    thread.join()


def covered():
    """Each way to know that a download is done, followed by a system call, which would fail on a guarded page."""
    result, side, other, event = pinned(), stream(), stream(), create(cuda.cuEventCreate, 0)
    first, second = stream(0), stream(0)
    ways = [
        (side, lambda: cuda.cuStreamSynchronize(side)),
        (side, cuda.cuCtxSynchronize),
        (side, lambda: (cuda.cuEventRecord(event, side), cuda.cuEventQuery(event))),
        (
            side,
            lambda: (
                cuda.cuEventRecord(event, side),
                cuda.cuStreamWaitEvent(other, event, 0),
                cuda.cuStreamSynchronize(other),
            ),
        ),
        (first, lambda: cuda.cuStreamSynchronize(None)),
        (first, lambda: (store(device(), 0, 1), cuda.cuStreamSynchronize(second))),
    ]
    for on, wait in ways:
        download(result, on)
        wait()
        save(result)


def uses():
    used, saved, unused, source, side = pinned(), pinned(), pinned(), pinned(), stream()
    used[0] = 7
    for result in (used, saved, unused):
        download(result, side)
    upload(source, side)
    cuda.cuStreamSynchronize(side)
    assert used[0] == 7
    save(saved)
    store(device(), 0, 1)
    source[0] = 1


def neighbours():
    whole, side = pinned(4 * PAGE), stream()
    download(whole[100 : 3 * PAGE + 100], side)
    whole[99] = whole[3 * PAGE + 100] = 1
    save(whole[:100])
    save(whole[3 * PAGE + 100 :])
    whole[PAGE]  # site: inside


def forks():
    result = pinned()
    download(result, stream())
    if not (child := os.fork()):
        save(result)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def own_handler():
    seen, result, side = [], pinned(), stream()
    download(result, side)
    signal.signal(signal.SIGSEGV, lambda *_: seen.append(1))
    download(result, side)
    os.kill(os.getpid(), signal.SIGSEGV)
    download(result, side)
    result[0]  # site: read
    assert seen == [1]


def crash():
    result, side = pinned(), stream()
    download(result, side)
    faulthandler.enable()
    download(result, side)
    ctypes.string_at(8)


def echo():
    store(device(), 0, 1)
    text = sys.stdin.read()
    print(len(text))
    with open("runs.txt", "a") as runs:
        runs.write(f"{len(text)}\n")


def once_only():
    store(device(), 0, 1)
    os.mkdir("results")


if __name__ == "__main__":
    start()
    globals()[sys.argv[1]]()
