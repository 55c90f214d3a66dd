#include "record/resources.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "base/spool.h"
#include "record/source.h"

enum { CACHED_STREAMS = 64, MOST_CONTEXTS = 256 };

typedef struct {
    CUstream handle;
    uint32_t current_context, generation, context, stream;
} KnownStream;

static __thread KnownStream known_streams[CACHED_STREAMS];
static atomic_uint generation = 1; /* the driver reuses a destroyed stream's handle */
static atomic_bool devices_written;
static pthread_mutex_t contexts_lock = PTHREAD_MUTEX_INITIALIZER;
static CUcontext contexts[MOST_CONTEXTS];
static size_t context_count;

void resources_reset(void) {
    generation++;
    devices_written = false;
    context_count = 0;
}

static int32_t attribute(CUdevice device, CUdevice_attribute which) {
    int value;
    return driver.cuDeviceGetAttribute(&value, which, device) == CUDA_SUCCESS ? value : -1;
}

static void write_devices(void) {
    int count = 0;
    driver.cuDeviceGetCount(&count);
    for (CUdevice device = 0; device < count; device++) {
        char name[256] = "";
        CUuuid uuid = {{(char)device}};
        driver.cuDeviceGetName(name, sizeof name, device);
        driver.cuDeviceGetUuid_v2(&uuid, device);
        DeviceRecord record = {
            .name = spool_text(name),
            .uuid = hash_bytes(&uuid, sizeof uuid),
            .ordinal = device,
            .sm_count = attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
            .copy_engines = attribute(device, CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT),
            .compute_major = attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
            .compute_minor = attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
            .threads_per_sm = attribute(device, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR),
            .blocks_per_sm = attribute(device, CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR),
            .registers_per_sm = attribute(device, CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR),
            .shared_bytes_per_sm = attribute(device, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
            .l2_bytes = attribute(device, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE),
            .max_set_aside_bytes = attribute(device, CU_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE),
            .max_window_bytes = attribute(device, CU_DEVICE_ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE),
            .mps = attribute(device, CU_DEVICE_ATTRIBUTE_MPS_ENABLED),
        };
        SPOOL(record);
    }
}

static void set_context_alive(CUcontext context, bool alive) {
    pthread_mutex_lock(&contexts_lock);
    size_t i = 0;
    while (i < context_count && contexts[i] != context) i++;
    if (alive && i == context_count && i < MOST_CONTEXTS) contexts[context_count++] = context;
    if (!alive && i < context_count) contexts[i] = contexts[--context_count];
    pthread_mutex_unlock(&contexts_lock);
}

bool resources_only_context(CUcontext context) {
    pthread_mutex_lock(&contexts_lock);
    bool only = context_count == 1 && contexts[0] == context;
    pthread_mutex_unlock(&contexts_lock);
    return only;
}

static bool describe_stream(Call *call) {
    bool is_default = call->stream == CU_STREAM_LEGACY || call->stream == CU_STREAM_PER_THREAD;
    CUcontext context = call->context;
    StreamRecord record = {call->record.context, NO_STREAM, STREAM_BLOCKING, 0};
    if (!is_default && driver.cuStreamGetCtx(call->stream, &context) == CUDA_SUCCESS && context != call->context)
        call_source->context_id(context, &record.context);
    if (!call_source->stream_id(context, call->stream, &record.stream)) return false;
    call->record.context = record.context, call->record.stream = record.stream;
    if (!spool_first_use(hash_step(hash_step(RECORD_STREAM, record.context), record.stream))) return true;

    unsigned flags = 0;
    if (!is_default)
        driver.cuStreamGetFlags(call->stream, &flags), driver.cuStreamGetPriority(call->stream, &record.priority);
    if (call->stream == CU_STREAM_LEGACY) record.kind = STREAM_LEGACY;
    if (flags & CU_STREAM_NON_BLOCKING) record.kind = STREAM_NON_BLOCKING;
    SPOOL(record);
    set_context_alive(context, true);
    if (!atomic_exchange(&devices_written, true)) write_devices();
    TELL_WATCHERS(on_new_stream, call);
    return true;
}

HOT void resources_identify_stream(Call *call) {
    uint32_t current = call->record.context, now = generation;
    KnownStream *known = &known_streams[(hash_step(current, (uintptr_t)call->stream) >> 32) % CACHED_STREAMS];
    if (known->handle == call->stream && known->current_context == current && known->generation == now)
        call->record.context = known->context, call->record.stream = known->stream;
    else if (describe_stream(call))
        *known = (KnownStream){call->stream, current, now, call->record.context, call->record.stream};
}

bool resources_is_capturing(CUstream stream) {
    CUstreamCaptureStatus status;
    return stream != CU_STREAM_LEGACY && driver.cuStreamIsCapturing(stream, &status) == CUDA_SUCCESS &&
           status != CU_STREAM_CAPTURE_STATUS_NONE;
}

void resources_on_stream_destroyed(void) { generation++; }

void resources_on_context_destroyed(CUcontext context) {
    generation++;
    set_context_alive(context, false);
    TELL_WATCHERS(on_context_destroyed, context);
}

void resources_drain(void) {
    CUcontext alive[MOST_CONTEXTS], popped;
    pthread_mutex_lock(&contexts_lock);
    size_t count = context_count;
    memcpy(alive, contexts, sizeof alive);
    pthread_mutex_unlock(&contexts_lock);
    for (size_t i = 0; i < count; i++) {
        if (driver.cuCtxPushCurrent_v2(alive[i]) != CUDA_SUCCESS) continue;
        driver.cuCtxSynchronize();
        driver.cuCtxPopCurrent_v2(&popped);
    }
}
