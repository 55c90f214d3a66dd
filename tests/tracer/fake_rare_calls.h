/* The fake driver's rarer calls. Some are newer than the headers, and one is in none. */
enum {
    CUPTI_DRIVER_TRACE_CBID_cuLaunchHostFunc_v2 = 2001,
    CUPTI_DRIVER_TRACE_CBID_cuMemcpyWithAttributesAsync,
    CUPTI_DRIVER_TRACE_CBID_cuMemcpyOfTheFutureAsync,
};

typedef struct { CUstream stream; CUhostFn function; void *data; unsigned mode; } HostFunction;
static pthread_t host_function_thread;

static void *run_host_function(void *copy) {
    HostFunction *call = copy;
    call->function(call->data);
    return free(copy), NULL;
}

static void await_host_function(void) {
    if (host_function_thread && !callback_depth) pthread_join(host_function_thread, NULL), host_function_thread = 0;
}

static void start_host_function(const HostFunction *call) {
    await_host_function();
    pthread_create(&host_function_thread, NULL, run_host_function, memcpy(malloc(sizeof *call), call, sizeof *call));
}

CUresult cuLaunchHostFunc_v2(CUstream s, CUhostFn f, void *data, unsigned mode) {
    TRACED(cuLaunchHostFunc_v2, start_host_function(parameters), &(HostFunction){s, f, data, mode})
}

#define COPY_WORK(direction, from, to, size) \
    WORK(CUpti_ActivityMemcpy6, CUPTI_ACTIVITY_KIND_MEMCPY, s, .bytes = size, .copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_##direction, \
         .srcKind = CUPTI_ACTIVITY_MEMORY_KIND_##from, .dstKind = CUPTI_ACTIVITY_MEMORY_KIND_##to)

CUresult cuMemcpyWithAttributesAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, void *attributes, CUstream s) {
    TRACED(cuMemcpyWithAttributesAsync, COPY_WORK(DTOD, DEVICE, DEVICE, bytes), (uintptr_t[]){to, from, bytes, (uintptr_t)attributes, (uintptr_t)s})
}

CUresult cuMemcpyOfTheFutureAsync(CUstream s) { TRACED(cuMemcpyOfTheFutureAsync, COPY_WORK(DTOD, DEVICE, DEVICE, 4), &s) }

/* Downloads only. */
CUresult cuMemcpyBatchAsync_v2(CUdeviceptr *to, CUdeviceptr *from, size_t *bytes, size_t count, CUmemcpyAttributes *a, size_t *i, size_t n, CUstream s) {
    TRACED(cuMemcpyBatchAsync_v2, COPY_WORK(DTOH, DEVICE, PAGEABLE, *bytes), &(cuMemcpyBatchAsync_v2_params){to, from, bytes, count, a, i, n, s})
}

CUresult cuMemMap(CUdeviceptr at, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle, unsigned long long flags) {
    TRACED(cuMemMap, , &(cuMemMap_params){at, bytes, offset, handle, flags})
}

CUresult cuGreenCtxRecordEvent(CUgreenCtx c, CUevent e) { TRACED(cuGreenCtxRecordEvent, , &(cuGreenCtxRecordEvent_params){c, e}) }

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream s) {
    uintptr_t first_page = (to + 4095) & -4096, end_page = (to + 4 * count) & -4096;
    int frees_pages = !value && first_page < end_page && !madvise((void *)first_page, end_page - first_page, MADV_REMOVE);
    for (uint32_t *word = (void *)to; word < (uint32_t *)to + count; word++) {
        if (frees_pages && (uintptr_t)word == first_page) word = (uint32_t *)end_page - 1;
        else *word = value;
    }
    return CUDA_SUCCESS;
}
