/* A stand-in for the driver and CUPTI, enough to run the collector without a GPU. Work finishes as it is submitted. */
#include <cupti.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static CUpti_CallbackFunc subscriber;
static CUpti_BuffersCallbackRequestFunc request;
static CUpti_BuffersCallbackCompleteFunc complete;
static CUpti_TimestampCallbackFunc clock_now;
static char callback_on[2048], resource_callback_on[64], kind_on[128];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint8_t *buffer;
static size_t capacity, used;
static _Atomic uint32_t correlation, streams = 10;
static int initialised;
int refused_queries, stream_waits;
enum { RECORD_BYTES = 256 };

#define CALLS(X)                                                                                                   \
    X(cuLaunchKernel) X(cuMemcpyHtoDAsync_v2) X(cuEventRecord) X(cuEventDestroy_v2) X(cuStreamWaitEvent)           \
    X(cuCtxSynchronize) X(cuProfilerStart) X(cuProfilerStop) X(cuMemAlloc_v2) X(cuMemFree_v2) X(cuMemHostAlloc)     \
    X(cuMemcpyDtoHAsync_v2) X(cuMemcpy3DAsync_v2) X(cuMemsetD2D16Async) X(cuStreamSynchronize) X(cuEventQuery) \
    X(cuGraphInstantiateWithFlags) X(cuGraphLaunch) X(cuLaunchHostFunc_v2) X(cuMemcpyWithAttributesAsync)          \
    X(cuMemcpyOfTheFutureAsync) X(cuMemcpyBatchAsync_v2) X(cuMemMap) X(cuGreenCtxRecordEvent) X(cuMemcpyAsync) \
    X(cuGraphExecDestroy) X(cuGraphNodeSetEnabled) X(cuGraphExecHostNodeSetParams)                                \
    X(cuGraphExecEventRecordNodeSetEvent)

#include "fake_sanitizer.h"

static void notify(int id, CUpti_ApiCallbackSite site, void *parameters, CUresult *result, uint32_t number) {
    CUpti_CallbackData data = {site, NULL, parameters, result, NULL, (CUcontext)1, 1, NULL, number};
    cuptiGetCallbackName(CUPTI_CB_DOMAIN_DRIVER_API, id, &data.functionName);
    if (subscriber && callback_on[id]) subscriber(NULL, CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
    Sanitizer_CallbackData call = {(int)site, data.functionName, parameters, result, NULL, (CUcontext)1};
    tell_sanitizer(SANITIZER_CB_DOMAIN_DRIVER_API, id, &call);
}

#define TRACED(name, work, ...)                                                                                    \
    uint32_t number = ++correlation;                                                                               \
    CUresult result = CUDA_SUCCESS;                                                                                \
    void *parameters = __VA_ARGS__;                                                                                \
    notify(CUPTI_DRIVER_TRACE_CBID_##name, CUPTI_API_ENTER, parameters, &result, number);                          \
    work;                                                                                                          \
    notify(CUPTI_DRIVER_TRACE_CBID_##name, CUPTI_API_EXIT, parameters, &result, number);                           \
    return result;

static void hand_over(void) {
    if (buffer) complete(NULL, 0, buffer, capacity, used);
    buffer = NULL, used = 0;
}

static void add_record(const void *record, size_t bytes) {
    size_t most_records;
    pthread_mutex_lock(&lock);
    if (used + RECORD_BYTES > capacity) hand_over();
    if (!buffer) request(&buffer, &capacity, &most_records);
    memcpy(buffer + used, record, bytes);
    used += RECORD_BYTES;
    pthread_mutex_unlock(&lock);
}

static uint32_t stream_id(CUstream stream) { return stream ? (uint32_t)(uintptr_t)stream / 2 : 7; }

#define WORK(type, which, stream, ...)                                                                             \
    if (kind_on[which]) {                                                                                          \
        type record = {.kind = which, .start = clock_now(), .contextId = 1, .streamId = stream_id(stream),         \
                       .correlationId = number, __VA_ARGS__};                                                      \
        record.end = record.start + 100;                                                                           \
        add_record(&record, sizeof record);                                                                        \
    }

#include "fake_kernels.h"
#include "fake_store_graph.h"
#include "fake_graphs.h"
#include "fake_rare_calls.h"

CUresult cuLaunchKernel(CUfunction f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                        unsigned shared, CUstream stream, void **arguments, void **extra) {
    TRACED(cuLaunchKernel,
           if (bx > 1024) result = CUDA_ERROR_INVALID_VALUE;
           else execute(f, gy, arguments);
           if (!result) WORK(CUpti_ActivityKernel10, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, stream, .name = name_of(f),
                     .gridX = gx, .gridY = gy, .gridZ = gz, .blockX = bx, .blockY = by, .blockZ = bz),
           &(cuLaunchKernel_params){f, gx, gy, gz, bx, by, bz, shared, stream, arguments, extra})
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    TRACED(cuMemcpyHtoDAsync_v2,
           WORK(CUpti_ActivityMemcpy6, CUPTI_ACTIVITY_KIND_MEMCPY, stream, .bytes = bytes,
                .copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_HTOD, .srcKind = CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE),
           &(cuMemcpyHtoDAsync_v2_params){to, from, bytes, stream})
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    if (callback_depth) memcpy(to, (void *)from, bytes); /* the collector's own. A program's would trip over guards */
    TRACED(cuMemcpyDtoHAsync_v2,
           WORK(CUpti_ActivityMemcpy6, CUPTI_ACTIVITY_KIND_MEMCPY, stream, .bytes = bytes,
                .copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_DTOH, .dstKind = CUPTI_ACTIVITY_MEMORY_KIND_PINNED),
           &(cuMemcpyDtoHAsync_v2_params){to, from, bytes, stream})
}

/* The size stands for the kind of copy that CUPTI reports. */
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    TRACED(cuMemcpyAsync,
           WORK(CUpti_ActivityMemcpy6, CUPTI_ACTIVITY_KIND_MEMCPY, stream, .bytes = bytes, .copyKind = (uint8_t)bytes),
           &(cuMemcpyAsync_params){to, from, bytes, stream})
}

CUresult cuMemcpy3DAsync_v2(const CUDA_MEMCPY3D *copy, CUstream s) { TRACED(cuMemcpy3DAsync_v2, , &(cuMemcpy3DAsync_v2_params){copy, s}) }
CUresult cuMemsetD2D16Async(CUdeviceptr to, size_t pitch, unsigned short value, size_t width, size_t height, CUstream s) {
    TRACED(cuMemsetD2D16Async, , &(cuMemsetD2D16Async_params){to, pitch, value, width, height, s})
}

static void *map(size_t bytes) { return mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0); }

CUresult cuMemAlloc_v2(CUdeviceptr *at, size_t n) { TRACED(cuMemAlloc_v2, *at = (uintptr_t)map(n), &(cuMemAlloc_v2_params){at, n}) }
CUresult cuMemHostAlloc(void **at, size_t n, unsigned f) { TRACED(cuMemHostAlloc, *at = map(n), &(cuMemHostAlloc_params){at, n, f}) }
CUresult cuMemFree_v2(CUdeviceptr at) { TRACED(cuMemFree_v2, , &(cuMemFree_v2_params){at}) }
CUresult cuStreamSynchronize(CUstream s) { TRACED(cuStreamSynchronize, await_host_function(), &(cuStreamSynchronize_params){s}) }
CUresult cuEventQuery(CUevent e) { TRACED(cuEventQuery, if (getenv("FAKE_GPU_BUSY")) (refused_queries++, result = CUDA_ERROR_NOT_READY), &(cuEventQuery_params){e}) }
CUresult cuEventRecord(CUevent e, CUstream s) { TRACED(cuEventRecord, , &(cuEventRecord_params){e, s}) }
CUresult cuEventDestroy_v2(CUevent e) { TRACED(cuEventDestroy_v2, , &(cuEventDestroy_v2_params){e}) }
CUresult cuStreamWaitEvent(CUstream s, CUevent e, unsigned f) { TRACED(cuStreamWaitEvent, stream_waits++, &(cuStreamWaitEvent_params){s, e, f}) }
CUresult cuCtxSynchronize(void) { TRACED(cuCtxSynchronize, , NULL) }
CUresult cuProfilerStart(void) { TRACED(cuProfilerStart, , NULL) }
CUresult cuProfilerStop(void) { TRACED(cuProfilerStop, , NULL) }

CUresult cuInit(unsigned flags) {
    const char *tool = getenv("CUDA_INJECTION64_PATH"), *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible && !*visible) return CUDA_ERROR_NO_DEVICE;
    int (*inject)(void) = tool ? dlsym(dlopen(tool, RTLD_NOW), "InitializeInjection") : NULL;
    if (!initialised++ && inject) inject();
    return CUDA_SUCCESS;
}

#define ANSWER(name, parameters, answer) __typeof__(name) name; CUresult name parameters { answer; return 0; }
ANSWER(cuDriverGetVersion, (int *version), *version = 13000)
ANSWER(cuGetErrorString, (CUresult r, const char **text), *text = "no CUDA-capable device is detected")
ANSWER(cuDeviceGetCount, (int *count), *count = 1)
ANSWER(cuDeviceGetName, (char *name, int n, CUdevice d), strcpy(name, "Fake GPU"))
ANSWER(cuDeviceGetUuid_v2, (CUuuid *uuid, CUdevice d), )
ANSWER(cuDeviceGetAttribute, (int *value, CUdevice_attribute a, CUdevice d), *value = a == CU_DEVICE_ATTRIBUTE_MPS_ENABLED ? 0 : 3)
ANSWER(cuDevicePrimaryCtxRetain, (CUcontext *context, CUdevice d), *context = (CUcontext)1)
ANSWER(cuCtxSetCurrent, (CUcontext c), )
ANSWER(cuCtxPushCurrent_v2, (CUcontext c), )
ANSWER(cuCtxPopCurrent_v2, (CUcontext *c), )
ANSWER(cuCtxGetDevice, (CUdevice *device), *device = 0)
ANSWER(cuCtxGetLimit, (size_t *bytes, CUlimit l), *bytes = 0)
ANSWER(cuModuleLoadData, (CUmodule *m, const void *image), load_module())
ANSWER(cuModuleGetFunction, (CUfunction *f, CUmodule m, const char *name), *f = function_named(name))
ANSWER(cuFuncGetName, (const char **name, CUfunction f), *name = name_of(f))
ANSWER(cuFuncGetModule, (CUmodule *m, CUfunction f), *m = THE_MODULE)
ANSWER(cuKernelGetFunction, (CUfunction *f, CUkernel k), return CUDA_ERROR_INVALID_HANDLE)
ANSWER(cuStreamGetId, (CUstream s, unsigned long long *id), *id = stream_id(s == CU_STREAM_LEGACY ? NULL : s))
ANSWER(cuModuleLoad, (CUmodule *m, const char *path), )
ANSWER(cuCtxGetCurrent, (CUcontext *context), *context = (CUcontext)1)
ANSWER(cuCtxRecordEvent, (CUcontext c, CUevent e), )
ANSWER(cuPointerGetAttribute, (void *value, CUpointer_attribute which, CUdeviceptr address), *(CUdeviceptr *)value = address)
ANSWER(cuEventCreate, (CUevent *event, unsigned flags), *event = (CUevent)0x99) /* always the handle just freed */
ANSWER(cuStreamCreate, (CUstream *stream, unsigned flags), *stream = (CUstream)(uintptr_t)(2 * ++streams + flags))
ANSWER(cuStreamGetFlags, (CUstream stream, unsigned *flags), *flags = (uintptr_t)stream & 1)
ANSWER(cuStreamGetCtx, (CUstream s, CUcontext *context), *context = (CUcontext)1)
ANSWER(cuStreamGetPriority, (CUstream s, int *priority), *priority = 0)
ANSWER(cuStreamGetAttribute, (CUstream s, CUstreamAttrID a, CUstreamAttrValue *value), memset(value, 0, sizeof *value))
ANSWER(cuStreamIsCapturing, (CUstream s, CUstreamCaptureStatus *status), *status = CU_STREAM_CAPTURE_STATUS_NONE)
ANSWER(cuPointerGetAttributes, (unsigned n, CUpointer_attribute *which, void **values, CUdeviceptr address), )

#define CUPTI(name, parameters, answer) CUptiResult name parameters { answer; return CUPTI_SUCCESS; }
#define NAME_IF_ASKED(call) if (id == CUPTI_DRIVER_TRACE_CBID_##call) *name = #call;
CUPTI(cuptiGetCallbackName, (CUpti_CallbackDomain domain, uint32_t id, const char **name),
      *name = NULL; if (domain == CUPTI_CB_DOMAIN_DRIVER_API) { CALLS(NAME_IF_ASKED) })
CUPTI(cuptiSubscribe, (CUpti_SubscriberHandle *handle, CUpti_CallbackFunc callback, void *data),
      if (subscriber || getenv("FAKE_CUPTI_TAKEN")) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED; subscriber = callback)
CUPTI(cuptiFinalize, (void), subscriber = NULL; complete = NULL) /* a later flush of records would crash */
CUPTI(cuptiUnsubscribe, (CUpti_SubscriberHandle handle), subscriber = NULL)
CUPTI(cuptiEnableCallback, (uint32_t on, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain, CUpti_CallbackId id),
      if (domain == CUPTI_CB_DOMAIN_DRIVER_API) callback_on[id] = on;
      if (domain == CUPTI_CB_DOMAIN_RESOURCE) resource_callback_on[id] = on)
CUPTI(cuptiGetResultString, (CUptiResult r, const char **text), *text = "CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED")
CUPTI(cuptiGetVersion, (uint32_t *version), *version = 130001)
CUPTI(cuptiGetStreamIdEx, (CUcontext c, CUstream stream, uint8_t per_thread, uint32_t *id), *id = stream_id(stream))
CUPTI(cuptiGetContextId, (CUcontext c, uint32_t *id), *id = 1)
CUPTI(cuptiActivityEnable, (CUpti_ActivityKind kind), kind_on[kind] = 1)
CUPTI(cuptiActivityDisable, (CUpti_ActivityKind kind), kind_on[kind] = 0)
CUPTI(cuptiActivityRegisterCallbacks, (CUpti_BuffersCallbackRequestFunc r, CUpti_BuffersCallbackCompleteFunc c),
      request = r; complete = c)
CUPTI(cuptiActivityRegisterTimestampCallback, (CUpti_TimestampCallbackFunc clock), clock_now = clock)
CUPTI(cuptiActivityFlushAll, (uint32_t flags), pthread_mutex_lock(&lock); hand_over(); pthread_mutex_unlock(&lock))
CUPTI(cuptiActivityGetNextRecord, (uint8_t *start, size_t bytes, CUpti_Activity **record),
      *record = (CUpti_Activity *)(*record ? (uint8_t *)*record + RECORD_BYTES : start);
      if ((uint8_t *)*record >= start + bytes) return CUPTI_ERROR_MAX_LIMIT_REACHED)
CUPTI(cuptiActivityGetNumDroppedRecords, (CUcontext c, uint32_t s, size_t *dropped), *dropped = 0)
CUPTI(cuptiActivitySetAttribute, (CUpti_ActivityAttribute a, size_t *bytes, void *value), )
CUPTI(cuptiActivityConfigureUnifiedMemoryCounter, (CUpti_ActivityUnifiedMemoryCounterConfig *c, uint32_t n), )
