#include "record/functions.h"

#include <stddef.h>
#include <string.h>

#include "base/spool.h"

enum { DEFAULT_STREAM = UINT8_MAX };

#define AT(parameters, field) (1 + offsetof(parameters, field))
#define ON(f, field, ...) {#f, .stream = AT(f##_params, field), __VA_ARGS__}
#define ON_DEFAULT(f, ...) {#f, .stream = DEFAULT_STREAM, __VA_ARGS__}
#define EVENT(f) {#f, .event = AT(f##_params, hEvent)}
#define EDGE(f) {#f, .stream = AT(f##_params, hStream), .event = AT(f##_params, hEvent)}
#define COPY(f, to, from) \
    {#f, .stream = DEFAULT_STREAM, .destination = AT(f##_params, to), .source = AT(f##_params, from)}
#define COPY_ASYNC(f, to, from) \
    {#f, .stream = AT(f##_params, hStream), .destination = AT(f##_params, to), .source = AT(f##_params, from)}
#define MEMSET(f) {#f, .stream = DEFAULT_STREAM, .destination = AT(f##_params, dstDevice)}
#define MEMSET_ASYNC(f) {#f, .stream = AT(f##_params, hStream), .destination = AT(f##_params, dstDevice)}

static const Function FUNCTIONS[] = {
    ON(cuLaunchKernel, hStream, .role = ROLE_LAUNCH), ON(cuLaunchGridAsync, hStream),
    ON(cuLaunchCooperativeKernel, hStream, .role = ROLE_LAUNCH_COOPERATIVE),
    {"cuLaunchKernelEx", .role = ROLE_LAUNCH_EX}, ON_DEFAULT(cuLaunch), ON_DEFAULT(cuLaunchGrid),
    ON(cuGraphLaunch, hStream),
    ON(cuLaunchHostFunc, hStream, .role = ROLE_HOST_FUNCTION),
    ON(cuStreamAddCallback, hStream, .role = ROLE_STREAM_CALLBACK),

    COPY(cuMemcpy, dst, src), COPY_ASYNC(cuMemcpyAsync, dst, src),
    COPY(cuMemcpyHtoD_v2, dstDevice, srcHost), COPY_ASYNC(cuMemcpyHtoDAsync_v2, dstDevice, srcHost),
    COPY(cuMemcpyDtoH_v2, dstHost, srcDevice), COPY_ASYNC(cuMemcpyDtoHAsync_v2, dstHost, srcDevice),
    COPY(cuMemcpyDtoD_v2, dstDevice, srcDevice), COPY_ASYNC(cuMemcpyDtoDAsync_v2, dstDevice, srcDevice),
    COPY(cuMemcpyPeer, dstDevice, srcDevice), COPY_ASYNC(cuMemcpyPeerAsync, dstDevice, srcDevice),
    ON_DEFAULT(cuMemcpy2D_v2, .role = ROLE_COPY_2D), ON_DEFAULT(cuMemcpy2DUnaligned_v2, .role = ROLE_COPY_2D),
    ON(cuMemcpy2DAsync_v2, hStream, .role = ROLE_COPY_2D),
    ON_DEFAULT(cuMemcpy3D_v2, .role = ROLE_COPY_3D), ON(cuMemcpy3DAsync_v2, hStream, .role = ROLE_COPY_3D),
    ON_DEFAULT(cuMemcpy3DPeer), ON(cuMemcpy3DPeerAsync, hStream),
    ON_DEFAULT(cuMemcpyHtoA_v2), ON(cuMemcpyHtoAAsync_v2, hStream),
    ON_DEFAULT(cuMemcpyAtoH_v2), ON(cuMemcpyAtoHAsync_v2, hStream),
    ON_DEFAULT(cuMemcpyDtoA_v2), ON_DEFAULT(cuMemcpyAtoD_v2), ON_DEFAULT(cuMemcpyAtoA_v2),
    ON(cuMemcpyBatchAsync, hStream), ON(cuMemcpyBatchAsync_v2, hStream),
    ON(cuMemcpy3DBatchAsync, hStream), ON(cuMemcpy3DBatchAsync_v2, hStream),

    MEMSET(cuMemsetD8_v2), MEMSET(cuMemsetD16_v2), MEMSET(cuMemsetD32_v2),
    MEMSET(cuMemsetD2D8_v2), MEMSET(cuMemsetD2D16_v2), MEMSET(cuMemsetD2D32_v2),
    MEMSET_ASYNC(cuMemsetD8Async), MEMSET_ASYNC(cuMemsetD16Async), MEMSET_ASYNC(cuMemsetD32Async),
    MEMSET_ASYNC(cuMemsetD2D8Async), MEMSET_ASYNC(cuMemsetD2D16Async), MEMSET_ASYNC(cuMemsetD2D32Async),

    EDGE(cuEventRecord), EDGE(cuEventRecordWithFlags), EDGE(cuStreamWaitEvent),
    EVENT(cuEventSynchronize), EVENT(cuEventQuery), EVENT(cuEventDestroy_v2),
    ON(cuStreamSynchronize, hStream), ON(cuStreamQuery, hStream),
    ON(cuStreamWaitValue32, stream), ON(cuStreamWaitValue32_v2, stream),
    ON(cuStreamWaitValue64, stream), ON(cuStreamWaitValue64_v2, stream),
    ON(cuStreamBatchMemOp, stream), ON(cuStreamBatchMemOp_v2, stream), ON(cuWaitExternalSemaphoresAsync, stream),

    ON(cuMemAllocAsync, hStream), ON(cuMemAllocFromPoolAsync, hStream), ON(cuMemFreeAsync, hStream),
    ON(cuMemPrefetchAsync, hStream), ON(cuMemPrefetchAsync_v2, hStream), ON(cuMemPrefetchBatchAsync, hStream),
    {"cuMemAllocManaged", .role = ROLE_MANAGED},

    ON(cuStreamSetAttribute, hStream, .role = ROLE_STREAM_ATTRIBUTE),
    ON(cuStreamCopyAttributes, dstStream, .role = ROLE_COPY_ATTRIBUTES),
    {"cuGraphKernelNodeSetAttribute", .role = ROLE_NODE_ATTRIBUTE},
    {"cuCtxSetLimit", .role = ROLE_SET_LIMIT}, {"cuCtxResetPersistingL2Cache", .role = ROLE_RESET_L2},

    {"cuStreamBeginCapture", .role = ROLE_BEGIN_CAPTURE}, {"cuStreamBeginCapture_v2", .role = ROLE_BEGIN_CAPTURE},
    {"cuStreamBeginCaptureToGraph", .role = ROLE_BEGIN_CAPTURE}, {"cuStreamEndCapture", .role = ROLE_END_CAPTURE},
    {"cuProfilerStart", .role = ROLE_PROFILER_START}, {"cuProfilerStop", .role = ROLE_PROFILER_STOP},
};

/* Recorded without their arguments. Prefixes also catch functions newer than the headers this was built with. */
static const char *const DRIVER_PREFIXES[] = {
    "cuLaunch", "cuMemcpy", "cuMemset", "cuMemAlloc", "cuMemFree", "cuMemHostAlloc", "cuMemHostRegister",
    "cuMemHostUnregister", "cuMemCreate", "cuMemUnmap", "cuMemPrefetch", "cuArrayCreate", "cuArray3DCreate",
    "cuArrayDestroy", "cuMipmappedArrayCreate", "cuMipmappedArrayDestroy", "cuModuleLoad", "cuModuleUnload",
    "cuLibraryLoad", "cuLinkComplete", "cuCtxSynchronize", "cuCtxRecordEvent", "cuCtxWaitEvent", "cuCtxCreate",
    "cuGraphInstantiate", "cuGraphUpload", "cuIpcOpenEventHandle",
};

/* Not launches: a second pair of callbacks would slow every one, and the driver sees their bad configurations. */
static const char *const RUNTIME_PREFIXES[] = {
    "cudaMemcpy", "cudaMemset", "cudaMalloc", "cudaHostAlloc", "cudaHostRegister", "cudaFree",
    "cudaStreamSetAttribute", "cudaDeviceSetLimit",
};

static bool starts_with_any(const char *name, const char *const *prefixes, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0) return true;
    return false;
}

bool function_describe(const char *name, Function *function) {
    size_t length = strlen(name);
    bool per_thread = length > 5 && (!strcmp(name + length - 5, "_ptsz") || !strcmp(name + length - 5, "_ptds"));
    if (per_thread) length -= 5;
    for (size_t i = 0; i < COUNT(FUNCTIONS); i++) {
        if (strncmp(FUNCTIONS[i].name, name, length) != 0 || FUNCTIONS[i].name[length]) continue;
        *function = FUNCTIONS[i];
        function->per_thread = per_thread;
        return true;
    }
    if (!starts_with_any(name, DRIVER_PREFIXES, COUNT(DRIVER_PREFIXES))) return false;
    *function = (Function){.name = name, .role = strstr(name, "GraphInstantiate") ? ROLE_INSTANTIATE : ROLE_PLAIN};
    return true;
}

bool function_can_fail_in_runtime(const char *name) {
    return starts_with_any(name, RUNTIME_PREFIXES, COUNT(RUNTIME_PREFIXES));
}

static uint64_t argument(const Call *call, uint8_t position) {
    uint64_t value = 0;
    if (position && position != DEFAULT_STREAM) memcpy(&value, (const char *)call->parameters + position - 1, 8);
    return value;
}

/* The first byte of one side of a pitched copy; 0 for a CUDA array, which has no address. */
#define FIRST_BYTE(copy, side, row)                                                                   \
    (copy->side##MemoryType == CU_MEMORYTYPE_ARRAY                                                    \
         ? 0                                                                                          \
         : (copy->side##MemoryType == CU_MEMORYTYPE_HOST ? (uintptr_t)copy->side##Host : copy->side##Device) + \
               (row) * copy->side##Pitch + copy->side##XInBytes)

void call_read_arguments(Call *call) {
    const Function *function = call->function;
    call->has_stream = function->stream != 0;
    call->stream = (CUstream)argument(call, function->stream);
    call->record.event = argument(call, function->event);
    call->record.source = argument(call, function->source);
    call->record.destination = argument(call, function->destination);
    if (function->role == ROLE_LAUNCH_EX) {
        const CUlaunchConfig *config = (const void *)argument(call, 1);
        if (config) call->has_stream = true, call->stream = config->hStream;
    } else if (function->role == ROLE_COPY_2D && argument(call, 1)) {
        const CUDA_MEMCPY2D *copy = (const void *)argument(call, 1);
        call->record.source = FIRST_BYTE(copy, src, copy->srcY);
        call->record.destination = FIRST_BYTE(copy, dst, copy->dstY);
    } else if (function->role == ROLE_COPY_3D && argument(call, 1)) {
        const CUDA_MEMCPY3D *copy = (const void *)argument(call, 1);
        call->record.source = FIRST_BYTE(copy, src, copy->srcZ * copy->srcHeight + copy->srcY);
        call->record.destination = FIRST_BYTE(copy, dst, copy->dstZ * copy->dstHeight + copy->dstY);
    }
    if (!call->stream) call->stream = function->per_thread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
}
