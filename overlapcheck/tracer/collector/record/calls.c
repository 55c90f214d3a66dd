#include "record/calls.h"

#include <stdatomic.h>

#include "base/spool.h"
#include "record/resources.h"
#include "stacks/stacks.h"

static atomic_bool recording;
static atomic_int capturing_streams;
/* Callbacks that are switched in the middle of a call leave its entry or exit unseen. */
static atomic_uint switches;

typedef struct {
    unsigned switches, generation;
    int depth; /* the driver calls itself, and so does the collector; only the outermost call is the program's */
    bool ignored, driver_failed;
    Call call;
} Thread;

static __thread Thread this_thread;

static void enter(Call *call, const Callback *callback) {
    *call = (Call){callback->function, callback->parameters, callback->context, recording, .record.stream = NO_STREAM};
    call->record.correlation = callback->correlation;
    TELL_OF_CALL(before_call, call);
    if (!call->recorded) return;
    uint64_t name = atomic_load_explicit(callback->name_id, memory_order_relaxed);
    if (!name) *callback->name_id = name = spool_text(callback->name);
    call->record.name = name;
    call->record.context = callback->context_id;
    call_read_arguments(call);
    TELL_OF_CALL(on_enter, call);
    call->record.start_ns = now_ns();
}

/* Asked at exit, because a wait on a captured event is what draws its stream into the capture. */
static bool is_captured(const Call *call) {
    return call->has_stream && capturing_streams > 0 && resources_is_capturing(call->stream);
}

static void write_call(Call *call, CUresult result) {
    CallRecord *record = &call->record;
    record->end_ns = now_ns();
    record->tid = spool_thread();
    record->stack = stacks_read();
    /* After another failure the stream's handle may be what was wrong. */
    bool valid = result == CUDA_SUCCESS || result == CUDA_ERROR_NOT_READY ||
                 (result == CUDA_ERROR_INVALID_VALUE && call->function->role == ROLE_STREAM_ATTRIBUTE);
    record->captured = valid && is_captured(call);
    if (valid && call->has_stream && !record->captured) resources_identify_stream(call);
    TELL_OF_CALL(on_exit, call);
    SPOOL(*record);
}

static void leave(Thread *thread, CUresult result) {
    Call *call = &thread->call;
    Role role = call->function->role;
    call->record.result = (int32_t)result;
    if (role == ROLE_BEGIN_CAPTURE && result == CUDA_SUCCESS) capturing_streams++;
    if (call->recorded) write_call(call, result);
    thread->driver_failed |= result != CUDA_SUCCESS;
    bool ended = result == CUDA_SUCCESS || result == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    if (role == ROLE_END_CAPTURE && ended && capturing_streams > 0) capturing_streams--;
    TELL_OF_CALL(after_call, call);
}

/* Forgets a call whose exit may have gone unseen. The callbacks of graph functions are never switched, and a twin is
 * safe only if both ends of each such call are seen. False for what the driver calls inside one of those. */
static bool keep_track(Thread *thread, const Function *function) {
    if (thread->generation != spool_generation) thread->generation = spool_generation, thread->depth = 0;
    if (thread->depth > 0 && function_concerns_a_graph(thread->call.function)) return function == thread->call.function;
    if (thread->switches != switches || function_concerns_a_graph(function)) thread->depth = 0;
    thread->switches = switches;
    return true;
}

HOT void calls_on_callback(const Callback *callback) {
    Thread *thread = &this_thread;
    if (thread->ignored || !keep_track(thread, callback->function)) return;
    bool outermost = callback->entering ? thread->depth++ == 0 : thread->depth > 0 && --thread->depth == 0;
    if (!outermost) return;
    thread->ignored = true;
    if (callback->entering) enter(&thread->call, callback);
    else leave(thread, callback->result);
    thread->ignored = false;
}

void calls_on_runtime_callback(const Callback *callback) {
    Thread *thread = &this_thread;
    if (thread->ignored) return;
    if (callback->entering) thread->driver_failed = false;
    if (callback->entering || callback->result == CUDA_SUCCESS || thread->driver_failed) return;
    uint64_t now = now_ns();
    CallRecord record = {
        .start_ns = now,
        .end_ns = now,
        .name = spool_text(callback->name),
        .stack = stacks_read(),
        .tid = spool_thread(),
        .correlation = callback->correlation,
        .context = callback->context_id,
        .stream = NO_STREAM,
        .result = (int32_t)callback->result,
    };
    SPOOL(record);
}

void calls_set_recording(bool on) { recording = on; }

void calls_forget_unfinished(void) { switches++; }

bool calls_ignore(bool on) {
    bool before = this_thread.ignored;
    this_thread.ignored = on;
    return before;
}

bool calls_are_ignored(void) { return this_thread.ignored; }

bool calls_in_progress(void) { return this_thread.depth > 0; }

HOT bool calls_any_capturing(void) { return capturing_streams > 0; }
