"""Launches a graph of 25 kernels on the fake driver, and checks what the driver is given: `graph_twins.py CASE`."""

import sys
import threading
import time
from ctypes import CFUNCTYPE, byref, c_int, c_void_p, cast

from driver_calls import create, cuda, start

TWIN_LAUNCHES = 32


def instantiated(nodes=25):
    graph, executable = create(cuda.cuGraphCreate, 0), c_void_p()
    for _ in range(nodes):
        cuda.cuGraphAddKernelNode_v2(None, graph, None, 0, None)  # the node
    cuda.cuGraphInstantiateWithFlags(byref(executable), graph, 0)
    return executable


def own_launches(executable, count, stream=None, pause_s=0):
    """How many of the launches reached the driver with the program's own executable."""
    own = 0
    for _ in range(count):
        cuda.cuGraphLaunch(executable, stream)
        own += c_void_p.in_dll(cuda, "latest_launched").value == executable.value
        if pause_s:
            time.sleep(pause_s)
    return own


def counter(name):
    return c_int.in_dll(cuda, name).value


def replayed():
    executable = instantiated()
    assert own_launches(executable, 3) == 3
    cuda.cuProfilerStart()
    assert own_launches(executable, TWIN_LAUNCHES) == 0
    assert own_launches(executable, 8, create(cuda.cuStreamCreate, 1)) == 8
    assert counter("stream_waits") == 1, "the own executable must wait for its twin, once"
    cuda.cuProfilerStop()
    assert own_launches(executable, 3) == 3
    cuda.cuGraphExecDestroy(executable)
    assert counter("live_executables") == 0


def launch_beside(executable, other_work):
    """Another thread does its work while the driver is inside this launch."""
    hook = c_void_p.in_dll(cuda, "inside_launch")

    @CFUNCTYPE(None)
    def meanwhile():
        hook.value = None
        thread = threading.Thread(target=other_work)
        thread.start()
        thread.join()

    hook.value = cast(meanwhile, c_void_p).value
    own_launches(executable, 1)


def ended_in_mid_launch():
    others = instantiated()
    own_launches(others, 1, create(cuda.cuStreamCreate, 1))
    executable = instantiated()
    cuda.cuProfilerStart()
    own_launches(others, 39)
    launch_beside(executable, cuda.cuProfilerStop)
    own_launches(executable, 1, create(cuda.cuStreamCreate, 1))
    assert counter("stream_waits") == 1


def instantiated_in_mid_launch():
    """The switch cannot be moved for it, so no launch may be timed whole from then on."""
    executable, late = instantiated(), []
    cuda.cuProfilerStart()
    launch_beside(executable, lambda: late.append(instantiated()))
    own_launches(executable, 38), own_launches(late[0], 1)
    cuda.cuProfilerStop()
    own_launches(late[0], 1)


def without_a_twin():
    cuda.cuProfilerStart()
    assert own_launches(instantiated(), 40) == 40
    assert counter("live_executables") == 1


def changed():
    executable = instantiated()
    cuda.cuProfilerStart()
    assert own_launches(executable, 5) == 0
    cuda.cuGraphNodeSetEnabled(executable, None, 0)
    assert own_launches(executable, 35) == 35


def moved_to_another_stream():
    executable = instantiated()
    own_launches(executable, 1, create(cuda.cuStreamCreate, 1))
    cuda.cuProfilerStart()
    assert own_launches(executable, 40) == 40, "a twin could overtake the launch on the other stream"


def unhurried():
    cuda.cuProfilerStart()
    assert own_launches(instantiated(), 40, pause_s=0.002) == 8


def replaced_again_and_again():
    cuda.cuProfilerStart()
    own = 0
    for _ in range(40):
        executable = instantiated()
        own += own_launches(executable, 1)
        cuda.cuGraphExecDestroy(executable)
    assert own == 32


start()
globals()[sys.argv[1]]()
cuda.cuCtxSynchronize()
