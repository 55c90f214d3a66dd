#include "races/functions.h"

#include <dlfcn.h>
#include <stddef.h>

#include "base/spool.h"

struct RaceDriver race_driver;

#define AT(f, field) (1 + offsetof(f##_params, field))
#define IS(f, what) {#f, .deed = what}
#define ALLOC(f, result, block) {#f, DOES_ALLOC, .to = AT(f, result), .size = AT(f, bytesize), .kind = block}
#define FREE(f, address) {#f, DOES_FREE, .from = AT(f, address)}
#define COPY(f, target, source) {#f, DOES_COPY, .to = AT(f, target), .from = AT(f, source), .size = AT(f, ByteCount)}
#define COPY_IN(f, source) {#f, DOES_COPY, .from = AT(f, source), .size = AT(f, ByteCount)}
#define COPY_OUT(f, target) {#f, DOES_COPY, .to = AT(f, target), .size = AT(f, ByteCount)}
#define FILL(f, bytes) {#f, DOES_FILL, .to = AT(f, dstDevice), .size = AT(f, N), .element_bytes = bytes}
#define FILL_2D(f, bytes) {#f, DOES_FILL_2D, .to = AT(f, dstDevice), .size = AT(f, Width), .element_bytes = bytes}

static const Effect EFFECTS[] = {
    ALLOC(cuMemAlloc_v2, dptr, BLOCK_DEVICE), ALLOC(cuMemAllocManaged, dptr, BLOCK_MANAGED),
    ALLOC(cuMemAllocAsync, dptr, BLOCK_STREAM_ORDERED), ALLOC(cuMemAllocFromPoolAsync, dptr, BLOCK_STREAM_ORDERED),
    ALLOC(cuMemHostAlloc, pp, BLOCK_PINNED), ALLOC(cuMemAllocHost_v2, pp, BLOCK_PINNED),
    ALLOC(cuMemHostRegister_v2, p, BLOCK_REGISTERED),
    {"cuMemAllocPitch_v2", DOES_ALLOC_PITCH, .to = AT(cuMemAllocPitch_v2, dptr), .kind = BLOCK_DEVICE},
    {"cuMemMap", DOES_ALLOC, .to = AT(cuMemMap, ptr), .size = AT(cuMemMap, size), .kind = BLOCK_MAPPED},
    FREE(cuMemFree_v2, dptr), FREE(cuMemFreeAsync, dptr), FREE(cuMemFreeHost, p), FREE(cuMemHostUnregister, p),
    {"cuMemUnmap", DOES_FREE, .from = AT(cuMemUnmap, ptr), .size = AT(cuMemUnmap, size)},

    COPY(cuMemcpy, dst, src), COPY(cuMemcpyAsync, dst, src),
    COPY(cuMemcpyHtoD_v2, dstDevice, srcHost), COPY(cuMemcpyHtoDAsync_v2, dstDevice, srcHost),
    COPY(cuMemcpyDtoH_v2, dstHost, srcDevice), COPY(cuMemcpyDtoHAsync_v2, dstHost, srcDevice),
    COPY(cuMemcpyDtoD_v2, dstDevice, srcDevice), COPY(cuMemcpyDtoDAsync_v2, dstDevice, srcDevice),
    COPY(cuMemcpyPeer, dstDevice, srcDevice), COPY(cuMemcpyPeerAsync, dstDevice, srcDevice),
    COPY_IN(cuMemcpyHtoA_v2, srcHost), COPY_IN(cuMemcpyHtoAAsync_v2, srcHost), COPY_IN(cuMemcpyDtoA_v2, srcDevice),
    COPY_OUT(cuMemcpyAtoH_v2, dstHost), COPY_OUT(cuMemcpyAtoHAsync_v2, dstHost), COPY_OUT(cuMemcpyAtoD_v2, dstDevice),
    IS(cuMemcpy2D_v2, DOES_COPY_2D), IS(cuMemcpy2DUnaligned_v2, DOES_COPY_2D), IS(cuMemcpy2DAsync_v2, DOES_COPY_2D),
    IS(cuMemcpy3D_v2, DOES_COPY_3D), IS(cuMemcpy3DAsync_v2, DOES_COPY_3D),
    IS(cuMemcpy3DPeer, DOES_COPY_3D_PEER), IS(cuMemcpy3DPeerAsync, DOES_COPY_3D_PEER),
    IS(cuMemcpyBatchAsync, DOES_COPY_BATCH), IS(cuMemcpyBatchAsync_v2, DOES_COPY_BATCH),
    IS(cuMemcpy3DBatchAsync, DOES_UNSEEN_WORK), IS(cuMemcpy3DBatchAsync_v2, DOES_UNSEEN_WORK),

    FILL(cuMemsetD8_v2, 1), FILL(cuMemsetD16_v2, 2), FILL(cuMemsetD32_v2, 4),
    FILL(cuMemsetD8Async, 1), FILL(cuMemsetD16Async, 2), FILL(cuMemsetD32Async, 4),
    FILL_2D(cuMemsetD2D8_v2, 1), FILL_2D(cuMemsetD2D16_v2, 2), FILL_2D(cuMemsetD2D32_v2, 4),
    FILL_2D(cuMemsetD2D8Async, 1), FILL_2D(cuMemsetD2D16Async, 2), FILL_2D(cuMemsetD2D32Async, 4),

    IS(cuLaunchKernel, DOES_LAUNCH), IS(cuLaunchKernelEx, DOES_LAUNCH), IS(cuLaunchCooperativeKernel, DOES_LAUNCH),
    IS(cuLaunch, DOES_UNSEEN_WORK), IS(cuLaunchGrid, DOES_UNSEEN_WORK), IS(cuLaunchGridAsync, DOES_UNSEEN_WORK),
    IS(cuModuleUnload, DOES_UNLOAD), IS(cuLibraryUnload, DOES_UNLOAD),

    IS(cuGraphLaunch, DOES_LAUNCH_GRAPH), IS(cuGraphInstantiate, DOES_INSTANTIATE),
    IS(cuGraphInstantiate_v2, DOES_INSTANTIATE), IS(cuGraphInstantiateWithFlags, DOES_INSTANTIATE),
    IS(cuGraphInstantiateWithParams, DOES_INSTANTIATE),
    IS(cuGraphExecUpdate, DOES_UPDATE_GRAPH), IS(cuGraphExecUpdate_v2, DOES_UPDATE_GRAPH),
    IS(cuGraphExecDestroy, DOES_CHANGE_GRAPH), IS(cuGraphExecNodeSetParams, DOES_CHANGE_GRAPH),
    IS(cuGraphExecKernelNodeSetParams, DOES_CHANGE_GRAPH), IS(cuGraphExecKernelNodeSetParams_v2, DOES_CHANGE_GRAPH),
    IS(cuGraphExecMemcpyNodeSetParams, DOES_CHANGE_GRAPH), IS(cuGraphExecMemsetNodeSetParams, DOES_CHANGE_GRAPH),
    IS(cuGraphExecChildGraphNodeSetParams, DOES_CHANGE_GRAPH), IS(cuGraphNodeSetEnabled, DOES_CHANGE_GRAPH),
    IS(cuStreamBeginCapture, DOES_BEGIN_CAPTURE), IS(cuStreamBeginCapture_v2, DOES_BEGIN_CAPTURE),
    IS(cuStreamBeginCaptureToGraph, DOES_BEGIN_CAPTURE),

    IS(cuEventRecord, DOES_RECORD), IS(cuEventRecordWithFlags, DOES_RECORD), IS(cuStreamWaitEvent, DOES_STREAM_WAIT),
    IS(cuEventSynchronize, DOES_AWAIT_EVENT), IS(cuEventQuery, DOES_AWAIT_EVENT),
    IS(cuStreamSynchronize, DOES_AWAIT_STREAM), IS(cuStreamQuery, DOES_AWAIT_STREAM),
    IS(cuCtxSynchronize, DOES_AWAIT_CONTEXT), IS(cuCtxSynchronize_v2, DOES_AWAIT_CONTEXT),
    IS(cuCtxRecordEvent, DOES_UNSEEN_EDGE), IS(cuSignalExternalSemaphoresAsync, DOES_UNSEEN_EDGE),
    IS(cuStreamWriteValue32, DOES_UNSEEN_EDGE), IS(cuStreamWriteValue32_v2, DOES_UNSEEN_EDGE),
    IS(cuStreamWriteValue64, DOES_UNSEEN_EDGE), IS(cuStreamWriteValue64_v2, DOES_UNSEEN_EDGE),
    IS(cuStreamBatchMemOp, DOES_UNSEEN_EDGE), IS(cuStreamBatchMemOp_v2, DOES_UNSEEN_EDGE),
    IS(cuLaunchHostFunc, DOES_SIGNAL_HOST), IS(cuStreamAddCallback, DOES_SIGNAL_HOST),
};

const Effect *effect_of(const char *name) {
    for (size_t i = 0; i < COUNT(EFFECTS); i++) {
        size_t length = strlen(EFFECTS[i].name);
        if (!strncmp(name, EFFECTS[i].name, length) && (!name[length] || !strncmp(name + length, "_pt", 3)))
            return &EFFECTS[i];
    }
    return NULL;
}

bool race_functions_load(void) {
    void *library = dlopen("libcuda.so.1", RTLD_LAZY);
#define LOAD_OPTIONAL(function) race_driver.function = dlsym(library, #function);
#define LOAD(function) if (!(race_driver.function = dlsym(library, #function))) return false;
    if (!library) return false;
    OPTIONAL_RACE_FUNCTIONS(LOAD_OPTIONAL)
    RACE_FUNCTIONS(LOAD)
    return true;
}
