#include "record/functions.h"

#include <stddef.h>
#include <string.h>

#include "base/spool.h"

enum { DEFAULT_STREAM = UINT8_MAX };

/* The parameters of functions that are newer than the headers that the collector is built with. */
typedef struct {
    CUdeviceptr dst, src;
    size_t size;
    void *attr;
    CUstream hStream;
} CopyWithAttributes;

typedef struct {
    void *op;
    unsigned long long flags;
    CUstream hStream;
} BoxWithAttributes;

/* clang-format off */
#define AT(parameters, field) (1 + offsetof(parameters, field))
#define STREAMLESS(parameters) 0
#define SYNCHRONOUS(parameters) DEFAULT_STREAM
#define ASYNCHRONOUS(parameters) AT(parameters, hStream)

#define IS(f, what) {#f, .role = what}
#define FOR_RACES(f, what) {#f, what, .races_only = true}
#define ON(f, what, field) {#f, what, .stream = AT(f##_params, field)}
#define ON_DEFAULT(f, what) {#f, what, .stream = DEFAULT_STREAM}
#define BATCH(f, what) {#f, what, .stream = AT(f##_params, hStream), .never_waits = true}
#define EVENT(f, what) {#f, what, .event = AT(f##_params, hEvent)}
#define EDGE(f, what) {#f, what, .stream = AT(f##_params, hStream), .event = AT(f##_params, hEvent)}
#define COPY(f, to, from, STREAM)                                                                                  \
    {#f, ROLE_COPY, STREAM(f##_params), .destination = AT(f##_params, to), .source = AT(f##_params, from),         \
     .size = AT(f##_params, ByteCount)}
#define TO_ARRAY(f, from, STREAM)                                                                                  \
    {#f, ROLE_COPY_ARRAY, STREAM(f##_params), .source = AT(f##_params, from), .size = AT(f##_params, ByteCount)}
#define FROM_ARRAY(f, to, STREAM)                                                                                  \
    {#f, ROLE_COPY_ARRAY, STREAM(f##_params), .destination = AT(f##_params, to), .size = AT(f##_params, ByteCount)}
#define MEMSET(f, bytes, STREAM)                                                                                   \
    {#f, ROLE_MEMSET, STREAM(f##_params), .destination = AT(f##_params, dstDevice), .size = AT(f##_params, N),     \
     .element_bytes = bytes}
#define MEMSET_2D(f, bytes, STREAM)                                                                                \
    {#f, ROLE_MEMSET_2D, STREAM(f##_params), .destination = AT(f##_params, dstDevice),                             \
     .size = AT(f##_params, Width), .element_bytes = bytes}
#define ALLOC(f, result, kind, STREAM)                                                                             \
    {#f, ROLE_ALLOC, STREAM(f##_params), .address = AT(f##_params, result), .size = AT(f##_params, bytesize),      \
     .block = kind}
#define FREE(f, field, STREAM) {#f, ROLE_FREE, STREAM(f##_params), .address = AT(f##_params, field)}

static const Function FUNCTIONS[] = {
    ON(cuLaunchKernel, ROLE_LAUNCH, hStream),
    ON(cuLaunchCooperativeKernel, ROLE_LAUNCH_COOPERATIVE, hStream),
    IS(cuLaunchKernelEx, ROLE_LAUNCH_EX),
    ON(cuGraphLaunch, ROLE_LAUNCH_GRAPH, hStream),
    ON_DEFAULT(cuLaunch, ROLE_OPAQUE_WORK),
    ON_DEFAULT(cuLaunchGrid, ROLE_OPAQUE_WORK),
    ON(cuLaunchGridAsync, ROLE_OPAQUE_WORK, hStream),
    IS(cuLaunchCooperativeKernelMultiDevice, ROLE_OPAQUE_WORK),
    IS(cuGraphLaunchWithArguments, ROLE_OPAQUE_WORK),
    ON(cuLaunchHostFunc, ROLE_HOST_FUNCTION, hStream),
    {"cuLaunchHostFunc_v2", ROLE_HOST_FUNCTION, .stream = AT(cuLaunchHostFunc_params, hStream)}, /* it begins alike */
    ON(cuStreamAddCallback, ROLE_STREAM_CALLBACK, hStream),
    IS(cuModuleUnload, ROLE_UNLOAD),
    FOR_RACES(cuLibraryUnload, ROLE_UNLOAD),

    COPY(cuMemcpy, dst, src, SYNCHRONOUS),
    COPY(cuMemcpyAsync, dst, src, ASYNCHRONOUS),
    COPY(cuMemcpyHtoD_v2, dstDevice, srcHost, SYNCHRONOUS),
    COPY(cuMemcpyHtoDAsync_v2, dstDevice, srcHost, ASYNCHRONOUS),
    COPY(cuMemcpyDtoH_v2, dstHost, srcDevice, SYNCHRONOUS),
    COPY(cuMemcpyDtoHAsync_v2, dstHost, srcDevice, ASYNCHRONOUS),
    COPY(cuMemcpyDtoD_v2, dstDevice, srcDevice, SYNCHRONOUS),
    COPY(cuMemcpyDtoDAsync_v2, dstDevice, srcDevice, ASYNCHRONOUS),
    COPY(cuMemcpyPeer, dstDevice, srcDevice, SYNCHRONOUS),
    COPY(cuMemcpyPeerAsync, dstDevice, srcDevice, ASYNCHRONOUS),
    TO_ARRAY(cuMemcpyHtoA_v2, srcHost, SYNCHRONOUS),
    TO_ARRAY(cuMemcpyHtoAAsync_v2, srcHost, ASYNCHRONOUS),
    TO_ARRAY(cuMemcpyDtoA_v2, srcDevice, SYNCHRONOUS),
    FROM_ARRAY(cuMemcpyAtoH_v2, dstHost, SYNCHRONOUS),
    FROM_ARRAY(cuMemcpyAtoHAsync_v2, dstHost, ASYNCHRONOUS),
    FROM_ARRAY(cuMemcpyAtoD_v2, dstDevice, SYNCHRONOUS),
    ON_DEFAULT(cuMemcpyAtoA_v2, ROLE_PLAIN),
    ON_DEFAULT(cuMemcpy2D_v2, ROLE_COPY_2D),
    ON_DEFAULT(cuMemcpy2DUnaligned_v2, ROLE_COPY_2D),
    ON(cuMemcpy2DAsync_v2, ROLE_COPY_2D, hStream),
    ON_DEFAULT(cuMemcpy3D_v2, ROLE_COPY_3D),
    ON(cuMemcpy3DAsync_v2, ROLE_COPY_3D, hStream),
    ON_DEFAULT(cuMemcpy3DPeer, ROLE_COPY_3D_PEER),
    ON(cuMemcpy3DPeerAsync, ROLE_COPY_3D_PEER, hStream),
    IS(cuMemcpy_v2, ROLE_OPAQUE_WORK),
    ON(cuMemBatchDecompressAsync, ROLE_OPAQUE_WORK, stream),
    BATCH(cuMemcpyBatchAsync, ROLE_COPY_BATCH),
    BATCH(cuMemcpyBatchAsync_v2, ROLE_COPY_BATCH),
    BATCH(cuMemcpy3DBatchAsync, ROLE_COPY_BOXES),
    BATCH(cuMemcpy3DBatchAsync_v2, ROLE_COPY_BOXES),
    {"cuMemcpyWithAttributesAsync", ROLE_COPY, .stream = AT(CopyWithAttributes, hStream), .never_waits = true,
     .source = AT(CopyWithAttributes, src), .destination = AT(CopyWithAttributes, dst),
     .size = AT(CopyWithAttributes, size)},
    {"cuMemcpy3DWithAttributesAsync", ROLE_COPY_BOX, .stream = AT(BoxWithAttributes, hStream), .never_waits = true},

    MEMSET(cuMemsetD8_v2, 1, SYNCHRONOUS),
    MEMSET(cuMemsetD8Async, 1, ASYNCHRONOUS),
    MEMSET(cuMemsetD16_v2, 2, SYNCHRONOUS),
    MEMSET(cuMemsetD16Async, 2, ASYNCHRONOUS),
    MEMSET(cuMemsetD32_v2, 4, SYNCHRONOUS),
    MEMSET(cuMemsetD32Async, 4, ASYNCHRONOUS),
    MEMSET_2D(cuMemsetD2D8_v2, 1, SYNCHRONOUS),
    MEMSET_2D(cuMemsetD2D8Async, 1, ASYNCHRONOUS),
    MEMSET_2D(cuMemsetD2D16_v2, 2, SYNCHRONOUS),
    MEMSET_2D(cuMemsetD2D16Async, 2, ASYNCHRONOUS),
    MEMSET_2D(cuMemsetD2D32_v2, 4, SYNCHRONOUS),
    MEMSET_2D(cuMemsetD2D32Async, 4, ASYNCHRONOUS),

    EDGE(cuEventRecord, ROLE_RECORD_EVENT),
    EDGE(cuEventRecordWithFlags, ROLE_RECORD_EVENT),
    EDGE(cuStreamWaitEvent, ROLE_STREAM_WAIT),
    EVENT(cuEventSynchronize, ROLE_AWAIT_EVENT),
    EVENT(cuEventQuery, ROLE_AWAIT_EVENT),
    EVENT(cuEventDestroy_v2, ROLE_PLAIN),
    ON(cuStreamSynchronize, ROLE_AWAIT_STREAM, hStream),
    ON(cuStreamQuery, ROLE_AWAIT_STREAM, hStream),
    IS(cuCtxSynchronize, ROLE_AWAIT_CONTEXT),
    IS(cuCtxSynchronize_v2, ROLE_AWAIT_CONTEXT),
    EVENT(cuCtxRecordEvent, ROLE_OPAQUE_SIGNAL),
    EVENT(cuGreenCtxRecordEvent, ROLE_OPAQUE_SIGNAL),
    IS(cuCtxWaitEvent, ROLE_PLAIN),
    IS(cuGreenCtxWaitEvent, ROLE_PLAIN),
    IS(cuGreenCtxCreate, ROLE_GREEN_CONTEXT),
    ON(cuStreamWaitValue32, ROLE_PLAIN, stream),
    ON(cuStreamWaitValue32_v2, ROLE_PLAIN, stream),
    ON(cuStreamWaitValue64, ROLE_PLAIN, stream),
    ON(cuStreamWaitValue64_v2, ROLE_PLAIN, stream),
    FOR_RACES(cuStreamWriteValue32, ROLE_OPAQUE_SIGNAL),
    FOR_RACES(cuStreamWriteValue32_v2, ROLE_OPAQUE_SIGNAL),
    FOR_RACES(cuStreamWriteValue64, ROLE_OPAQUE_SIGNAL),
    FOR_RACES(cuStreamWriteValue64_v2, ROLE_OPAQUE_SIGNAL),
    ON(cuStreamBatchMemOp, ROLE_OPAQUE_SIGNAL, stream),
    ON(cuStreamBatchMemOp_v2, ROLE_OPAQUE_SIGNAL, stream),
    ON(cuWaitExternalSemaphoresAsync, ROLE_PLAIN, stream),
    FOR_RACES(cuSignalExternalSemaphoresAsync, ROLE_OPAQUE_SIGNAL),

    ALLOC(cuMemAlloc_v2, dptr, BLOCK_DEVICE, STREAMLESS),
    ALLOC(cuMemAllocManaged, dptr, BLOCK_MANAGED, STREAMLESS),
    ALLOC(cuMemAllocAsync, dptr, BLOCK_STREAM_ORDERED, ASYNCHRONOUS),
    ALLOC(cuMemAllocFromPoolAsync, dptr, BLOCK_STREAM_ORDERED, ASYNCHRONOUS),
    ALLOC(cuMemHostAlloc, pp, BLOCK_PINNED, STREAMLESS),
    ALLOC(cuMemAllocHost_v2, pp, BLOCK_PINNED, STREAMLESS),
    ALLOC(cuMemHostRegister_v2, p, BLOCK_REGISTERED, STREAMLESS),
    {"cuMemAllocPitch_v2", ROLE_ALLOC_PITCH, .address = AT(cuMemAllocPitch_v2_params, dptr), .block = BLOCK_DEVICE},
    {"cuMemMap", ROLE_ALLOC, .address = AT(cuMemMap_params, ptr), .size = AT(cuMemMap_params, size),
     .block = BLOCK_MAPPED, .races_only = true},
    FREE(cuMemFree_v2, dptr, STREAMLESS),
    FREE(cuMemFreeAsync, dptr, ASYNCHRONOUS),
    FREE(cuMemFreeHost, p, STREAMLESS),
    FREE(cuMemHostUnregister, p, STREAMLESS),
    {"cuMemUnmap", ROLE_FREE, .address = AT(cuMemUnmap_params, ptr), .size = AT(cuMemUnmap_params, size)},
    ON(cuMemPrefetchAsync, ROLE_PLAIN, hStream),
    ON(cuMemPrefetchAsync_v2, ROLE_PLAIN, hStream),
    ON(cuMemPrefetchBatchAsync, ROLE_PLAIN, hStream),

    IS(cuStreamBeginCapture, ROLE_BEGIN_CAPTURE),
    IS(cuStreamBeginCapture_v2, ROLE_BEGIN_CAPTURE),
    IS(cuStreamBeginCaptureToGraph, ROLE_BEGIN_CAPTURE),
    IS(cuStreamBeginRecaptureToGraph, ROLE_BEGIN_CAPTURE),
    IS(cuStreamEndCapture, ROLE_END_CAPTURE),
    IS(cuGraphInstantiate, ROLE_INSTANTIATE),
    IS(cuGraphInstantiate_v2, ROLE_INSTANTIATE),
    IS(cuGraphInstantiateWithFlags, ROLE_INSTANTIATE),
    IS(cuGraphInstantiateWithParams, ROLE_INSTANTIATE),
    FOR_RACES(cuTexObjectCreate, ROLE_PLAIN),
    FOR_RACES(cuSurfObjectCreate, ROLE_PLAIN),
    IS(cuGraphExecUpdate, ROLE_UPDATE_GRAPH),
    IS(cuGraphExecUpdate_v2, ROLE_UPDATE_GRAPH),
    IS(cuGraphExecDestroy, ROLE_DESTROY_GRAPH),

    ON(cuStreamSetAttribute, ROLE_STREAM_ATTRIBUTE, hStream),
    ON(cuStreamCopyAttributes, ROLE_COPY_ATTRIBUTES, dstStream),
    IS(cuGraphKernelNodeSetAttribute, ROLE_NODE_ATTRIBUTE),
    IS(cuCtxSetLimit, ROLE_SET_LIMIT),
    IS(cuCtxResetPersistingL2Cache, ROLE_RESET_L2),
    IS(cuProfilerStart, ROLE_PROFILER_START),
    IS(cuProfilerStop, ROLE_PROFILER_STOP),
};
/* clang-format on */

/* Recorded without their arguments. Prefixes also catch functions newer than the headers this was built with. */
static const char *const DRIVER_PREFIXES[] = {
    "cuLaunch",
    "cuMemcpy",
    "cuMemset",
    "cuMemAlloc",
    "cuMemFree",
    "cuMemHostAlloc",
    "cuMemHostRegister",
    "cuMemHostUnregister",
    "cuMemCreate",
    "cuMemUnmap",
    "cuMemPrefetch",
    "cuArrayCreate",
    "cuArray3DCreate",
    "cuArrayDestroy",
    "cuMipmappedArrayCreate",
    "cuMipmappedArrayDestroy",
    "cuModuleLoad",
    "cuModuleUnload",
    "cuLibraryLoad",
    "cuLinkComplete",
    "cuCtxSynchronize",

    "cuCtxCreate",
    "cuGraphInstantiate",
    "cuGraphUpload",
    "cuIpcOpenEventHandle",
};

/* Among those, the ones that touch memory. A race pass reports them as unchecked. */
static const char *const WORK_PREFIXES[] = {"cuLaunch", "cuMemcpy", "cuMemset"};

/* Not launches: a second pair of callbacks would slow every one, and the driver sees their bad configurations. */
static const char *const RUNTIME_PREFIXES[] = {
    "cudaMemcpy",
    "cudaMemset",
    "cudaMalloc",
    "cudaHostAlloc",
    "cudaHostRegister",
    "cudaFree",
    "cudaStreamSetAttribute",
    "cudaDeviceSetLimit",
};

static bool starts_with_any(const char *name, const char *const *prefixes, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0) return true;
    return false;
}

/* Each takes the executable graph first. */
static bool changes_a_graph(const char *name) {
    bool sets = strncmp(name, "cuGraphExec", strlen("cuGraphExec")) == 0 && strstr(name, "Set");
    return sets || strcmp(name, "cuGraphNodeSetEnabled") == 0;
}

static bool look_up(const char *name, Function *function) {
    size_t length = strlen(name);
    bool per_thread = length > 5 && (!strcmp(name + length - 5, "_ptsz") || !strcmp(name + length - 5, "_ptds"));
    if (per_thread) length -= 5;
    for (size_t i = 0; i < COUNT(FUNCTIONS); i++) {
        if (strncmp(FUNCTIONS[i].name, name, length) != 0 || FUNCTIONS[i].name[length]) continue;
        *function = FUNCTIONS[i];
        function->per_thread = per_thread;
        return true;
    }
    if (changes_a_graph(name)) return *function = (Function){name, .role = ROLE_CHANGE_GRAPH}, true;
    if (!starts_with_any(name, DRIVER_PREFIXES, COUNT(DRIVER_PREFIXES))) return false;
    Role role = strstr(name, "GraphInstantiate") ? ROLE_INSTANTIATE : ROLE_PLAIN;
    *function =
        (Function){name, .role = starts_with_any(name, WORK_PREFIXES, COUNT(WORK_PREFIXES)) ? ROLE_OPAQUE_WORK : role};
    return true;
}

bool function_describe(const char *name, Function *function) {
    if (!look_up(name, function)) return false;
    function->watchers = watchers_hearing(function);
    return true;
}

bool function_can_fail_in_runtime(const char *name) {
    return starts_with_any(name, RUNTIME_PREFIXES, COUNT(RUNTIME_PREFIXES));
}

bool function_is_always_watched(const Function *function) {
    switch (function->role) {
    case ROLE_NODE_ATTRIBUTE:
    case ROLE_BEGIN_CAPTURE:
    case ROLE_END_CAPTURE:
    case ROLE_PROFILER_START:
    case ROLE_PROFILER_STOP: return true;
    default: return function_concerns_a_graph(function) || function_allocates_managed(function);
    }
}

HOT void call_read_arguments(Call *call) {
    const Function *function = call->function;
    call->has_stream = function->stream != 0;
    call->stream = function->stream == DEFAULT_STREAM ? NULL : (CUstream)call_argument(call, function->stream);
    call->record.event = call_argument(call, function->event);
    if (function->role != ROLE_COPY_ARRAY) {
        call->record.source = call_argument(call, function->source);
        call->record.destination = call_argument(call, function->destination);
    }
    if (function->role == ROLE_LAUNCH_EX) {
        const CUlaunchConfig *config = (const void *)call_argument(call, FIRST_ARGUMENT);
        if (config) call->has_stream = true, call->stream = config->hStream;
    } else if (function->role == ROLE_COPY_2D && call_argument(call, FIRST_ARGUMENT)) {
        const CUDA_MEMCPY2D *copy = (const void *)call_argument(call, FIRST_ARGUMENT);
        call->record.source = FIRST_BYTE(copy, src, copy->srcY);
        call->record.destination = FIRST_BYTE(copy, dst, copy->dstY);
    } else if (function->role == ROLE_COPY_3D && call_argument(call, FIRST_ARGUMENT)) {
        const CUDA_MEMCPY3D *copy = (const void *)call_argument(call, FIRST_ARGUMENT);
        call->record.source = FIRST_BYTE(copy, src, copy->srcZ * copy->srcHeight + copy->srcY);
        call->record.destination = FIRST_BYTE(copy, dst, copy->dstZ * copy->dstHeight + copy->dstY);
    }
    call->stream = function_stream(function, call->stream);
}
