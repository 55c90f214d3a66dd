/* PyTorch's device allocator reports every block to its profiler through one imported function, which is redirected
 * here. For a block given to `record_stream`, it first records an event on each such stream, and reuses the block only
 * once it has seen them complete.
 */
#include "races/pools.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unwind.h>

#include "base/imports.h"
#include "base/spool.h"
#include "races/blocks.h"
#include "races/pass.h"
#include "record/calls.h"
#include "record/resources.h"
#include "record/source.h"
#include "stacks/stacks.h"

enum { MOST_EVENTS = 32, CALLERS = 4, CUDA_DEVICE_TYPE = 1, ALLOCATE_SLOT = 2 };

#define DEVICE_LIBRARY "libc10_cuda.so"
#define REPORT "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"

typedef struct {
    int8_t type, index;
} TorchDevice;
typedef struct {
    TorchDevice device;
    int64_t id;
} TorchStream;
typedef struct {
    void *data, *rest[3];
} TorchDataPtr;

static void (*torch_report)(void *, int64_t, size_t, size_t, TorchDevice);
static TorchStream (*torch_current_stream)(int8_t device);
static CUstream (*torch_stream_handle)(const TorchStream *);
static int (*runtime_event_record)(CUevent, CUstream);
static TorchDataPtr (*torch_allocate_pinned)(void *allocator, size_t bytes);

typedef struct {
    uint64_t event;
    uintptr_t callers[CALLERS];
    int depth;
} Recorded;

typedef struct Dropped {
    Block block;
    uint64_t stack, events[MOST_EVENTS];
    size_t count;
    struct Dropped *next;
} Dropped;

static __thread struct {
    Recorded items[MOST_EVENTS];
    size_t count;
} recorded;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Dropped *_Atomic dropped;

/* A block allocated during a capture belongs to the graph, whose launches use it long after it is freed. */
static void hand_out(BlockPool pool, uint64_t address, uint64_t bytes, CUstream stream) {
    static const Function NO_FUNCTION;
    Call call = {.function = &NO_FUNCTION, .stream = stream ? stream : CU_STREAM_LEGACY, .record.stream = NO_STREAM};
    calls_ignore(true);
    bool captured = calls_any_capturing() && resources_is_capturing(call.stream);
    if (!captured && !driver.cuCtxGetCurrent(&call.context) && call.context &&
        call_source->context_id(call.context, &call.record.context))
        resources_identify_stream(&call);
    calls_ignore(false);
    blocks_hand_out(pool, address, bytes, call.record.stream, !captured);
}

static void take_back(uint64_t address, uintptr_t freeing_function) {
    Dropped block = {.count = 0}, *kept;
    if (!blocks_take_back(address, &block.block)) return;
    block.stack = stacks_read();
    for (size_t i = 0; freeing_function && i < recorded.count && i < MOST_EVENTS; i++) {
        bool by_this_free = false;
        for (int depth = 0; depth < recorded.items[i].depth; depth++)
            by_this_free |= recorded.items[i].callers[depth] == freeing_function;
        if (by_this_free) block.events[block.count++] = recorded.items[i].event;
    }
    if (!block.count) return blocks_write_end(&block.block, block.stack);
    if (!(kept = malloc(sizeof *kept))) return;
    pthread_mutex_lock(&lock);
    *kept = block, kept->next = dropped, dropped = kept;
    pthread_mutex_unlock(&lock);
}

void pools_on_event_done(uint64_t event) {
    if (!dropped) return;
    pthread_mutex_lock(&lock);
    for (Dropped *block = dropped, *previous = NULL, *next; block; block = next) {
        next = block->next;
        for (size_t i = 0; i < block->count; i++)
            if (block->events[i] == event) block->events[i] = block->events[--block->count];
        if (block->count) {
            previous = block;
            continue;
        }
        blocks_write_end(&block->block, block->stack);
        if (previous) previous->next = next;
        else dropped = next;
        free(block);
    }
    pthread_mutex_unlock(&lock);
}

static _Unwind_Reason_Code add_caller(struct _Unwind_Context *context, void *data) {
    Recorded *record = data;
    record->callers[record->depth++] = _Unwind_GetRegionStart(context);
    return record->depth == CALLERS ? _URC_END_OF_STACK : _URC_NO_REASON;
}

/* The same library records events for other reasons, so the callers are kept to tell the allocator's own. */
static int on_event_record(CUevent event, CUstream stream) {
    Recorded *record = &recorded.items[recorded.count++ % MOST_EVENTS];
    *record = (Recorded){.event = (uintptr_t)event};
    _Unwind_Backtrace(add_caller, record);
    return runtime_event_record(event, stream);
}

static void on_report(void *address, int64_t bytes, size_t allocated, size_t reserved, TorchDevice device) {
    if (races_are_on() && bytes > 0) {
        TorchStream stream = torch_current_stream(device.index);
        hand_out(POOL_PYTORCH, (uintptr_t)address, (uint64_t)bytes, torch_stream_handle(&stream));
    } else if (races_are_on()) {
        void *caller = recorded.count ? _Unwind_FindEnclosingFunction(__builtin_return_address(0)) : NULL;
        take_back((uintptr_t)address, (uintptr_t)caller);
    }
    recorded.count = 0;
    torch_report(address, bytes, allocated, reserved, device);
}

/* The pinned pool's frees are not seen. A block's life ends when it is handed out again. */
static TorchDataPtr on_allocate_pinned(void *allocator, size_t bytes) {
    TorchDataPtr result = torch_allocate_pinned(allocator, bytes);
    if (races_are_on()) blocks_hand_out(POOL_PYTORCH, (uintptr_t)result.data, bytes, NO_STREAM, true);
    return result;
}

static void *pinned_allocator(void *library) {
    void *(*allocator_of)(int8_t) = dlsym(library, "_ZN2at16getHostAllocatorEN3c1010DeviceTypeE");
    void *(*until_2_7)(void) = dlsym(library, "_ZN2at4cuda23getCachingHostAllocatorEv");
    return allocator_of ? allocator_of(CUDA_DEVICE_TYPE) : until_2_7 ? until_2_7() : NULL;
}

static void hook_pinned_allocator(void) {
    void *library = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
    void ***allocator = library ? pinned_allocator(library) : NULL;
    if (!allocator) return spool_note("no_pinned_pool", "PyTorch", 0);
    torch_allocate_pinned = (*allocator)[ALLOCATE_SLOT]; /* after the two destructors */
    imports_overwrite(&(*allocator)[ALLOCATE_SLOT], on_allocate_pinned);
}

void pools_attach(void) {
    static atomic_bool attached;
    void *library = attached ? NULL : dlopen(DEVICE_LIBRARY, RTLD_LAZY | RTLD_NOLOAD);
    if (!library || atomic_exchange(&attached, true)) return;
    torch_report = dlsym(library, REPORT);
    torch_current_stream = dlsym(library, "_ZN3c104cuda20getCurrentCUDAStreamEa");
    torch_stream_handle = dlsym(library, "_ZNK3c104cuda10CUDAStream6streamEv");
    runtime_event_record = dlsym(library, "cudaEventRecord");
    bool hooked = torch_report && torch_current_stream && torch_stream_handle && runtime_event_record &&
                  imports_redirect(DEVICE_LIBRARY, "cudaEventRecord", on_event_record) &&
                  imports_redirect(DEVICE_LIBRARY, REPORT, on_report);
    if (!hooked) spool_note("no_pool", "PyTorch", 0);
    hook_pinned_allocator();
}

EXPORT void overlapcheck_cupy_allocated(uint64_t address, uint64_t bytes, CUstream stream) {
    if (races_are_on()) hand_out(POOL_CUPY, address, bytes, stream);
}

EXPORT void overlapcheck_cupy_pinned(uint64_t address, uint64_t bytes) {
    if (races_are_on()) blocks_hand_out(POOL_CUPY, address, bytes, NO_STREAM, true);
}

EXPORT void overlapcheck_cupy_freed(uint64_t address) {
    if (races_are_on()) take_back(address, 0);
}
