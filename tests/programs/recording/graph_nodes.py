"""Builds a graph on the fake driver, copies it, and launches the copy before the profiler is on and after."""

from ctypes import byref, c_void_p

from driver_calls import create, cuda, launch, start

start()
graph, clone, executable = create(cuda.cuGraphCreate, 0), c_void_p(), c_void_p()
cuda.cuGraphAddKernelNode_v2(None, graph, None, 0, None)  # first
cuda.cuGraphAddKernelNode_v2(None, graph, None, 0, None)  # second
cuda.cuGraphClone(byref(clone), graph)
cuda.cuGraphInstantiateWithFlags(byref(executable), clone, 0)
cuda.cuGraphLaunch(executable, None)
cuda.cuProfilerStart()
cuda.cuGraphLaunch(executable, None)
launch()
cuda.cuCtxSynchronize()
