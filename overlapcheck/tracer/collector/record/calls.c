#include "record/calls.h"

#include <stdatomic.h>

#include "record/activities.h"
#include "record/capture.h"
#include "record/detach.h"
#include "races/races.h"
#include "record/resources.h"
#include "base/spool.h"
#include "stacks/stacks.h"

enum { MOST_CALLBACKS = 2048 };

static CUpti_SubscriberHandle subscriber;
static bool in_python;
static Function functions[MOST_CALLBACKS];
static bool runtime_watched[MOST_CALLBACKS];
static _Atomic uint64_t name_ids[MOST_CALLBACKS];
static atomic_bool recording;
static atomic_int capturing_streams;
/* Callbacks that are switched in the middle of a call leave its entry or exit unseen. */
static atomic_uint switches;

typedef struct {
    unsigned switches;
    int depth; /* the driver calls itself, and so does the collector; only the outermost call is the program's */
    bool ignored, recorded, driver_failed;
    Call call;
} Thread;

static __thread Thread this_thread;

static const Watcher WATCHERS[] = {
    {.on_enter = host_functions_on_enter},
    {.on_exit = policies_on_exit},
    {races_on_enter, races_on_exit},
};

uint64_t calls_read_stack(void) { return in_python ? python_stack() : native_stack(); }

static void enter(Thread *thread, CUpti_CallbackId id, const CUpti_CallbackData *data) {
    Call *call = &thread->call;
    *call = (Call){&functions[id], data->functionParams, data->context, .record.stream = NO_STREAM};
    if (call->function->role == ROLE_MANAGED) activities_expect_migrations();
    detach_on_enter(call);
    thread->recorded = recording;
    if (!thread->recorded) return;
    uint64_t name = atomic_load_explicit(&name_ids[id], memory_order_relaxed);
    if (!name) name_ids[id] = name = spool_text(data->functionName);
    call->record.name = name;
    call->record.correlation = data->correlationId;
    call->record.context = data->context ? data->contextUid : 0;
    call_read_arguments(call);
    for (size_t i = 0; i < COUNT(WATCHERS); i++)
        if (WATCHERS[i].on_enter) WATCHERS[i].on_enter(call);
    call->record.start_ns = now_ns();
}

/* Asked at exit, because a wait on a captured event is what draws its stream into the capture. */
static bool is_captured(const Call *call) {
    return call->has_stream && capturing_streams > 0 && resources_is_capturing(call->stream);
}

static void write_call(Call *call, CUresult result) {
    CallRecord *record = &call->record;
    record->end_ns = now_ns();
    record->result = (int32_t)result;
    record->tid = spool_thread();
    record->stack = calls_read_stack();
    /* After another failure the stream's handle may be what was wrong. */
    bool valid = result == CUDA_SUCCESS || result == CUDA_ERROR_NOT_READY ||
                 (result == CUDA_ERROR_INVALID_VALUE && call->function->role == ROLE_STREAM_ATTRIBUTE);
    record->captured = valid && is_captured(call);
    if (valid && call->has_stream && !record->captured) resources_identify_stream(call);
    for (size_t i = 0; i < COUNT(WATCHERS); i++)
        if (WATCHERS[i].on_exit) WATCHERS[i].on_exit(call);
    SPOOL(RECORD_CALL, *record);
}

static void leave(Thread *thread, CUresult result) {
    Role role = thread->call.function->role;
    if (role == ROLE_BEGIN_CAPTURE && result == CUDA_SUCCESS) capturing_streams++;
    if (thread->recorded) write_call(&thread->call, result);
    else if (role == ROLE_NODE_ATTRIBUTE && result == CUDA_SUCCESS) policies_on_exit(&thread->call);
    thread->driver_failed |= result != CUDA_SUCCESS;
    bool ended = result == CUDA_SUCCESS || result == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    if (role == ROLE_END_CAPTURE && ended && capturing_streams > 0) capturing_streams--;
}

static void on_driver_call(Thread *thread, CUpti_CallbackId id, const CUpti_CallbackData *data) {
    if (thread->switches != switches) thread->switches = switches, thread->depth = 0;
    if (data->callbackSite == CUPTI_API_ENTER) {
        if (thread->depth++ > 0) return;
        thread->ignored = true;
        enter(thread, id, data);
        thread->ignored = false;
    } else if (thread->depth > 0 && --thread->depth == 0) {
        thread->ignored = true;
        leave(thread, *(const CUresult *)data->functionReturnValue);
        Role role = thread->call.function->role;
        if (role == ROLE_PROFILER_START || role == ROLE_PROFILER_STOP) capture_on_profiler(role == ROLE_PROFILER_START);
        detach_on_exit(&thread->call, *(const CUresult *)data->functionReturnValue);
        thread->ignored = false;
    }
}

static void on_runtime_call(Thread *thread, const CUpti_CallbackData *data) {
    if (data->callbackSite == CUPTI_API_ENTER) {
        thread->driver_failed = false;
        return;
    }
    int32_t result = *(const int32_t *)data->functionReturnValue;
    if (result == 0 || thread->driver_failed) return;
    uint64_t now = now_ns();
    CallRecord record = {
        .start_ns = now, .end_ns = now, .name = spool_text(data->functionName), .stack = calls_read_stack(),
        .tid = spool_thread(), .correlation = data->correlationId, .context = data->context ? data->contextUid : 0,
        .stream = NO_STREAM, .result = result,
    };
    SPOOL(RECORD_CALL, record);
}

static void CUPTIAPI on_callback(void *unused, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data) {
    (void)unused;
    Thread *thread = &this_thread;
    if (domain == CUPTI_CB_DOMAIN_RESOURCE) resources_on_destroy(id, data);
    else if (thread->ignored || id >= MOST_CALLBACKS) return;
    else if (domain == CUPTI_CB_DOMAIN_RUNTIME_API) on_runtime_call(thread, data);
    else if (domain == CUPTI_CB_DOMAIN_DRIVER_API && functions[id].name) on_driver_call(thread, id, data);
}

bool calls_attach(bool read_python_frames) {
    if (!cupti_succeeded(cupti.cuptiSubscribe(&subscriber, on_callback, NULL), "subscribing to CUPTI")) return false;
    in_python = read_python_frames;
    for (uint32_t id = 1; id < MOST_CALLBACKS; id++) {
        const char *name = NULL;
        name_ids[id] = 0;
        if (cupti.cuptiGetCallbackName(CUPTI_CB_DOMAIN_RUNTIME_API, id, &name) == CUPTI_SUCCESS && name)
            runtime_watched[id] = function_can_fail_in_runtime(name);
        if (cupti.cuptiGetCallbackName(CUPTI_CB_DOMAIN_DRIVER_API, id, &name) != CUPTI_SUCCESS || !name) continue;
        function_describe(name, &functions[id]);
        races_describe(name, &functions[id]);
        if (functions[id].role >= FIRST_ROLE_ALWAYS_WATCHED)
            cupti.cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id);
    }
    return true;
}

void calls_detach(void) { cupti.cuptiUnsubscribe(subscriber); }

void calls_enable(bool on) {
    recording = on;
    for (uint32_t id = 1; id < MOST_CALLBACKS; id++) {
        if (functions[id].name && functions[id].role < FIRST_ROLE_ALWAYS_WATCHED)
            cupti.cuptiEnableCallback(on, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id);
        if (runtime_watched[id]) cupti.cuptiEnableCallback(on, subscriber, CUPTI_CB_DOMAIN_RUNTIME_API, id);
    }
    cupti.cuptiEnableCallback(on, subscriber, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_STREAM_DESTROY_STARTING);
    cupti.cuptiEnableCallback(on, subscriber, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING);
    switches++;
}

void calls_watch(bool (*chosen)(const Function *function)) {
    for (uint32_t id = 1; id < MOST_CALLBACKS; id++)
        if (functions[id].name && chosen(&functions[id]))
            cupti.cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id);
}

void calls_ignore(bool on) { this_thread.ignored = on; }

bool calls_in_progress(void) { return this_thread.depth > 0; }

bool calls_any_capturing(void) { return capturing_streams > 0; }
