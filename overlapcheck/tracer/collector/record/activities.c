#include "record/activities.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/spool.h"
#include "record/functions.h"
#include "record/whole_graphs.h"

/* CUPTI holds a buffer back while any of its work is unfinished, so a killed program loses less with small ones. */
enum { BUFFER_BYTES = 512 << 10, SPARE_BUFFERS = 8, BATCH = 128 };

static _Atomic(uint8_t *) spare[SPARE_BUFFERS];
static pthread_mutex_t switch_lock = PTHREAD_MUTEX_INITIALIZER;
static bool enabled, migrations_expected, migrations_enabled;

/* CONCURRENT_KERNEL, because the KERNEL kind would run the program's kernels one at a time. */
static const CUpti_ActivityKind KINDS[] = {
    CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
    CUPTI_ACTIVITY_KIND_MEMCPY2,           CUPTI_ACTIVITY_KIND_MEMSET,
    CUPTI_ACTIVITY_KIND_OVERHEAD,
};

/* Later versions of a record only add fields at the end, so CUDA 12's layouts read CUDA 13's records too. */
#define PLACED(activity)                                                                                               \
    .start_ns = (activity)->start, .end_ns = (activity)->end, .ordinal = (activity)->deviceId,                         \
    .context = (activity)->contextId, .stream = (activity)->streamId, .correlation = (activity)->correlationId,        \
    .channel = (activity)->channelID, .channel_type = (uint8_t)(activity)->channelType,                                \
    .graph_node = (activity)->graphNodeId

static OpRecord from_kernel(const CUpti_ActivityKernel9 *kernel) {
    return (OpRecord){
        PLACED(kernel),
        .kind = OP_KERNEL,
        .name = spool_text(kernel->name),
        .size = (uint64_t)kernel->gridX * (uint64_t)kernel->gridY * (uint64_t)kernel->gridZ,
        .block_threads = (uint16_t)(kernel->blockX * kernel->blockY * kernel->blockZ),
        .registers = kernel->registersPerThread,
        .shared_bytes = (uint32_t)(kernel->staticSharedMemory + kernel->dynamicSharedMemory),
    };
}

static uint8_t host_memory(uint8_t kind) {
    switch (kind) {
    case CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE: return MEMORY_PAGEABLE;
    case CUPTI_ACTIVITY_MEMORY_KIND_PINNED: return MEMORY_PINNED;
    case CUPTI_ACTIVITY_MEMORY_KIND_MANAGED:
    case CUPTI_ACTIVITY_MEMORY_KIND_MANAGED_STATIC: return MEMORY_MANAGED;
    default: return MEMORY_UNKNOWN;
    }
}

static OpRecord from_copy(const CUpti_ActivityMemcpy5 *copy) {
    OpRecord op = {PLACED(copy), .kind = OP_UNKNOWN_COPY, .size = copy->bytes};
    switch (copy->copyKind) {
    case CUPTI_ACTIVITY_MEMCPY_KIND_HTOD:
    case CUPTI_ACTIVITY_MEMCPY_KIND_HTOA: op.kind = OP_UPLOAD, op.host_memory = host_memory(copy->srcKind); break;
    case CUPTI_ACTIVITY_MEMCPY_KIND_DTOH:
    case CUPTI_ACTIVITY_MEMCPY_KIND_ATOH: op.kind = OP_DOWNLOAD, op.host_memory = host_memory(copy->dstKind); break;
    case CUPTI_ACTIVITY_MEMCPY_KIND_DTOD:
    case CUPTI_ACTIVITY_MEMCPY_KIND_DTOA:
    case CUPTI_ACTIVITY_MEMCPY_KIND_ATOD:
    case CUPTI_ACTIVITY_MEMCPY_KIND_ATOA: op.kind = OP_DEVICE_COPY; break;
    case CUPTI_ACTIVITY_MEMCPY_KIND_HTOH: op.kind = OP_HOST_COPY; break;
    case CUPTI_ACTIVITY_MEMCPY_KIND_PTOP: op.kind = OP_PEER_COPY; break;
    }
    return op;
}

static OpRecord from_migration(const CUpti_ActivityUnifiedMemoryCounter2 *moved) {
    bool upload = moved->counterKind == CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_HTOD;
    bool asked = moved->flags == CUPTI_ACTIVITY_UNIFIED_MEMORY_MIGRATION_CAUSE_USER;
    const char *name = asked ? "Managed memory prefetch" : "Managed memory migration";
    return (OpRecord){
        .start_ns = moved->start,
        .end_ns = moved->end,
        .name = spool_text(name),
        .size = moved->value,
        .ordinal = upload ? moved->dstId : moved->srcId,
        .stream = NO_STREAM,
        .kind = OP_MIGRATION,
        .host_memory = MEMORY_MANAGED,
    };
}

static void write_overhead(const CUpti_ActivityOverhead3 *overhead) {
    const char *name;
    switch (overhead->overheadKind) {
    case CUPTI_ACTIVITY_OVERHEAD_CUPTI_BUFFER_FLUSH: name = "buffer flush"; break;
    case CUPTI_ACTIVITY_OVERHEAD_CUPTI_INSTRUMENTATION: name = "instrumentation"; break;
    case CUPTI_ACTIVITY_OVERHEAD_CUPTI_RESOURCE: name = "resource set-up"; break;
    case CUPTI_ACTIVITY_OVERHEAD_ACTIVITY_BUFFER_REQUEST: name = "buffer request"; break;
    case CUPTI_ACTIVITY_OVERHEAD_UVM_ACTIVITY_INIT: name = "managed-memory set-up"; break;
    default: return; /* compiling, loading and a full command buffer are the program's own costs */
    }
    if (overhead->objectKind != CUPTI_ACTIVITY_OBJECT_THREAD) return;
    OverheadRecord record = {overhead->start, overhead->end, spool_text(name), overhead->objectId.pt.threadId, 0};
    SPOOL(record);
}

static bool convert(const CUpti_Activity *activity, OpRecord *op) {
    const CUpti_ActivityMemcpyPtoP4 *peer = (const void *)activity;
    const CUpti_ActivityMemset4 *fill = (const void *)activity;
    switch (activity->kind) {
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL: *op = from_kernel((const void *)activity); return true;
    case CUPTI_ACTIVITY_KIND_MEMCPY: *op = from_copy((const void *)activity); return true;
    case CUPTI_ACTIVITY_KIND_MEMCPY2:
        *op = (OpRecord){PLACED(peer), .kind = OP_PEER_COPY, .size = peer->bytes};
        return true;
    case CUPTI_ACTIVITY_KIND_MEMSET:
        *op = (OpRecord){PLACED(fill), .kind = OP_MEMSET, .size = fill->bytes};
        return true;
    case CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER: *op = from_migration((const void *)activity); return true;
    case CUPTI_ACTIVITY_KIND_GRAPH_TRACE: return whole_graphs_convert(activity, op);
    case CUPTI_ACTIVITY_KIND_OVERHEAD: write_overhead((const void *)activity); return false;
    default: return false;
    }
}

static void recycle(uint8_t *buffer) {
    memset(buffer, 0, BUFFER_BYTES);
    for (int i = 0; i < SPARE_BUFFERS && buffer; i++) buffer = atomic_exchange(&spare[i], buffer);
    free(buffer);
}

/* Runs inside the program's launches, so the buffer comes already zeroed and paged in whenever it can. */
static void CUPTIAPI lend_buffer(uint8_t **buffer, size_t *bytes, size_t *most_records) {
    *buffer = NULL;
    for (int i = 0; i < SPARE_BUFFERS && !*buffer; i++) *buffer = atomic_exchange(&spare[i], NULL);
    if (!*buffer) *buffer = calloc(1, BUFFER_BYTES);
    *bytes = *buffer ? BUFFER_BYTES : 0;
    *most_records = 0;
}

static void note_dropped(CUcontext context, uint32_t stream) {
    size_t dropped = 0;
    cupti.cuptiActivityGetNumDroppedRecords(context, stream, &dropped);
    if (dropped) spool_note("dropped", NULL, (int64_t)dropped);
}

static void CUPTIAPI take_buffer(CUcontext context, uint32_t stream, uint8_t *buffer, size_t bytes, size_t used) {
    (void)bytes;
    OpRecord ops[BATCH];
    size_t count = 0;
    CUpti_Activity *activity = NULL;
    while (used && cupti.cuptiActivityGetNextRecord(buffer, used, &activity) == CUPTI_SUCCESS) {
        count += convert(activity, &ops[count]);
        if (count == BATCH) SPOOL_ALL(ops, count), count = 0;
    }
    SPOOL_ALL(ops, count);
    note_dropped(context, stream);
    if (buffer) recycle(buffer);
}

static uint64_t CUPTIAPI read_clock(void) { return now_ns(); }

static void promise_zeroed_buffers(uint8_t zeroed) {
    size_t bytes = sizeof zeroed;
    cupti.cuptiActivitySetAttribute(CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER, &bytes, &zeroed);
}

bool activities_attach(void) {
    return cupti_succeeded(cupti.cuptiActivityRegisterTimestampCallback(read_clock), "setting CUPTI's clock") &&
           cupti_succeeded(cupti.cuptiActivityRegisterCallbacks(lend_buffer, take_buffer), "giving CUPTI buffers");
}

static void switch_migrations(void) {
    bool wanted = enabled && migrations_expected;
    if (wanted == migrations_enabled) return;
    migrations_enabled = wanted;
    if (!wanted) {
        cupti.cuptiActivityDisable(CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER);
        return;
    }
    CUpti_ActivityUnifiedMemoryCounterScope scope = CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_SCOPE_PROCESS_ALL_DEVICES;
    CUpti_ActivityUnifiedMemoryCounterConfig counters[] = {
        {scope, CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_HTOD, 0, 1},
        {scope, CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_DTOH, 0, 1},
    };
    CUptiResult result = cupti.cuptiActivityConfigureUnifiedMemoryCounter(counters, COUNT(counters));
    if (result == CUPTI_SUCCESS) result = cupti.cuptiActivityEnable(CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER);
    if (result != CUPTI_SUCCESS) spool_note("no_migrations", NULL, result);
}

bool activities_enable(bool on) {
    bool succeeded = true;
    pthread_mutex_lock(&switch_lock);
    promise_zeroed_buffers(on); /* the next user of CUPTI in this process has made no such promise */
    for (size_t i = 0; i < COUNT(KINDS) && succeeded; i++) {
        if (on) succeeded = cupti_succeeded(cupti.cuptiActivityEnable(KINDS[i]), "tracing GPU activity");
        else cupti.cuptiActivityDisable(KINDS[i]);
    }
    enabled = on && succeeded;
    switch_migrations();
    pthread_mutex_unlock(&switch_lock);
    return succeeded;
}

/* Tracing migrations is slow to set up, so programs without managed memory are spared it. */
static void expect_migrations(const Call *call) {
    (void)call;
    pthread_mutex_lock(&switch_lock);
    migrations_expected = true;
    switch_migrations();
    pthread_mutex_unlock(&switch_lock);
}

void activities_flush(bool forced) {
    cupti.cuptiActivityFlushAll(forced ? CUPTI_ACTIVITY_FLAG_FLUSH_FORCED : 0);
    if (forced) note_dropped(NULL, 0);
}

const Watcher migrations_watcher = {.hears = function_allocates_managed, .before_call = expect_migrations};
