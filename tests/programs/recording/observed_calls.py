"""Races and their near misses on the fake driver: `observed_calls.py CASE[,CASE...] [--fixed]`."""

import ctypes
import mmap
import sys
import threading
import time
from ctypes import byref, c_size_t, c_uint32, c_void_p

from driver_calls import create, cuda, start
from memory_calls import PAGE, address_of, device, download, launch, pinned, save, store, stream

FIXED = "--fixed" in sys.argv
HostFunction = ctypes.CFUNCTYPE(None, c_void_p)


def count(name):
    return ctypes.c_int.in_dll(cuda, name).value


def send(to, size, on, source=None):
    source = source or ctypes.create_string_buffer(size)
    cuda.cuMemcpyHtoDAsync_v2(c_void_p(to), source, c_size_t(size), on)


def gather(out, indices, on, atomic=False):
    """Reads the words whose addresses are in the table `indices`, and stores or adds to `out`."""
    launch(b"gather", c_void_p(out), c_void_p(indices), c_uint32(atomic), on=on)


def table_of(addresses, at=None):
    at = at or device(8 * len(addresses) + 8)
    (c_void_p * (len(addresses) + 1)).from_address(at)[:] = [*addresses, None]
    return at


def halo():
    x = device()
    send(x + 1024, 4, stream())
    store(device(), x, 1, count=256 if FIXED else 257, on=stream())


def interleaved():
    x = device()
    store(x, 0, 1, stride=2, on=stream())
    store(device(), x, 1, offset=1 if FIXED else 510, count=200, stride=2, on=stream())


def pointer_table():
    x, y, out, side = device(), device(), device(), stream()
    table = table_of([y])
    for step in range(4):
        if step == 3:
            send(x, PAGE, stream())
            table_of([y if FIXED else x + 400], at=table)
        gather(out, table, side)


def atomics():
    total, table = device(), table_of([])
    gather(total, table, stream(), atomic=True)
    gather(total, table, stream(), atomic=FIXED)


def scattered():
    x = device(1 << 24)
    gather(device(), table_of([x + 4 * i * i for i in range(2000)]), stream())
    send(x + (4 * 1999 * 1999 + 4 if FIXED else 0), 4, stream())


def between_samples():
    x = device(1 << 24)
    gather(device(), table_of([x + 4 * i * i for i in range(2000)]), stream())
    send(x + 4 * 1904 * 1904, 4, stream())


def loop():
    """Fresh buffers and values in each step, then one step that reads further."""
    source, side = device(), stream()
    for step in range(600):
        if step == 599:
            print(count("fake_observed_launches"), count("fake_unpatches"))
            send(source + 1024, 4, stream())
        store(device(), source, step, count=257 if step == 599 and not FIXED else 256, on=side)


def moved_pointer():
    buffers, out, side = [device() for _ in range(10)], device(), stream()
    send(buffers[-1] + (1024 if FIXED else 1020), 4, stream())
    for source in buffers:
        store(out, source, 1, on=side)


def branches():
    x, y, z = device(), device(), device()
    cuda.fake_graph_add(c_void_p(x), None, -1)
    cuda.fake_graph_add(c_void_p(y), c_void_p(x), 0)
    cuda.fake_graph_add(c_void_p(z), c_void_p(x if FIXED else y), 0)
    graph = c_void_p(1)
    cuda.cuGraphInstantiateWithFlags(byref(graph), None, 0)
    for _ in range(5):
        cuda.cuGraphLaunch(graph, None)
    return graph


def changed_node():
    """`--by FUNCTION` changes a node of the graph."""
    graph = branches()
    getattr(cuda, sys.argv[sys.argv.index("--by") + 1])(graph, None, None)
    cuda.cuGraphLaunch(graph, None)


def few_bytes():
    losses, side = pinned(), stream()
    download(losses[40:44], side)
    losses[39] = losses[44] = sum(losses[:40]) + 1
    if FIXED:
        save(losses[:40])
        cuda.cuStreamSynchronize(side)
    losses[41]  # site: touch


def edge():
    whole, side = pinned(4 * PAGE), stream()
    download(whole[100 : 3 * PAGE + 100], side)
    whole[3 * PAGE + 100] = 1
    if FIXED:
        cuda.cuStreamSynchronize(side)
    save(whole[3 * PAGE + 99 :])  # site: touch


def staged_source():
    side, source = stream(), ctypes.create_string_buffer(PAGE)
    fill = HostFunction(lambda _: ctypes.memset(source, 1, PAGE))
    cuda.cuLaunchHostFunc_v2(side, fill, None, 0)
    if FIXED:
        cuda.cuStreamSynchronize(side)
    send(device(), PAGE, side, source)
    cuda.cuStreamSynchronize(side)


def expandable_segments():
    mapping = mmap.mmap(-1, 2 * PAGE)
    x = address_of(mapping).value
    for part in range(2):
        cuda.cuMemMap(c_void_p(x + part * PAGE), c_size_t(PAGE), c_size_t(0), None, None)
    send(x, PAGE if FIXED else 2 * PAGE, stream())
    store(x + PAGE, 0, 1, on=stream())
    return mapping


def with_attributes():
    x, side = device(), stream()
    cuda.cuMemcpyWithAttributesAsync(c_void_p(x), c_void_p(device()), c_size_t(PAGE), None, side)
    send(x, PAGE, side if FIXED else stream())


def batched_download():
    x, side, result = device(), stream(), ctypes.create_string_buffer(PAGE)
    lists = (byref(c_void_p(value)) for value in (ctypes.addressof(result), x, PAGE))
    cuda.cuMemcpyBatchAsync_v2(*lists, c_size_t(1), None, None, None, side)
    send(x, PAGE, side if FIXED else stream())


def unknown_copy():
    send(device(), PAGE, stream())
    cuda.cuMemcpyOfTheFutureAsync(stream())


def saved_by_host_function():
    result, side, saved = pinned(), stream(), threading.Event()
    download(result, side)
    write = HostFunction(lambda _: (save(result), saved.set()))
    cuda.cuLaunchHostFunc_v2(side, write, None, 0)
    assert saved.wait(10)
    cuda.cuStreamSynchronize(side)


def green_event():
    x, side, done = device(), stream(), create(cuda.cuEventCreate, 0)
    send(x, PAGE, stream())
    cuda.cuGreenCtxRecordEvent(None, done)
    cuda.cuStreamWaitEvent(side, done, 0)
    send(x, PAGE, side)


def saved_after_the_capture():
    result, side = pinned(), stream()
    cuda.cuProfilerStart()
    download(result, side)
    cuda.cuProfilerStop()
    cuda.cuStreamSynchronize(side)
    save(result)


def launches_at_the_captures_end():
    """The capture ends while a thread is inside a launch that holds the others off. Prints the longest stall."""
    out, stalls, done = device(), [0.0], threading.Event()

    def keep_launching():
        while not done.is_set():
            began = time.monotonic()
            store(out, 0, 1, count=len(stalls) % 1000 + 1)
            stalls.append(time.monotonic() - began)

    cuda.cuProfilerStart()
    threads = [threading.Thread(target=keep_launching) for _ in range(3)]
    for thread in threads:
        thread.start()
    while len(stalls) < 30:
        time.sleep(0.001)
    cuda.cuProfilerStop()
    done.set()
    for thread in threads:
        thread.join()
    print(max(stalls))


start()
cuda.cuModuleLoadData(None, None)
kept = [globals()[name]() for name in sys.argv[1].split(",")]
