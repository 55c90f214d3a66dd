/* A host function is held back for a moment, so that an upload that follows finds it still to run. The upload then
 * hashes its source, lets the function run, and hashes again.
 */
#include "races/staging.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/spool.h"
#include "races/blocks.h"
#include "races/system_calls.h"
#include "record/resources.h"

enum { MOST_HELD = 256 }; /* in a run, which bounds the time that holding adds */

#define HOLD_NS UINT64_C(20000000)
#define PATIENCE_NS UINT64_C(2000000000)

typedef struct {
    CUhostFn function;
    CUstreamCallback callback;
    void *data;
    CUstream stream;
    uint32_t correlation, tid;
    uint64_t time_ns;
    enum { HELD, CLAIMED, RELEASED, RUNNING, DONE } state;
} Held;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static Held functions[MOST_HELD];
static _Atomic size_t count, unstarted;
static __thread struct {
    Held *newest;
    uint64_t address, bytes;
} this_call;

static void CUDA_CB run_callback(CUstream stream, CUresult status, void *data) {
    Held *held = data;
    uint64_t age_ns = now_ns() - held->time_ns;
    struct timespec until = after_ns(age_ns < HOLD_NS ? HOLD_NS - age_ns : 0);
    pthread_mutex_lock(&lock);
    while (held->state == HELD && pthread_cond_timedwait(&changed, &lock, &until) == 0) {}
    while (held->state == CLAIMED) pthread_cond_wait(&changed, &lock);
    held->state = RUNNING, unstarted--;
    pthread_mutex_unlock(&lock);
    if (held->function) held->function(held->data);
    else held->callback(stream, status, held->data);
    pthread_mutex_lock(&lock);
    held->state = DONE;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
}

static void CUDA_CB run_function(void *data) { run_callback(NULL, CUDA_SUCCESS, data); }

static void hold(Call *call) {
    cuLaunchHostFunc_params *function = (void *)call->parameters;
    cuStreamAddCallback_params *callback = (void *)call->parameters;
    bool is_function = call->function->role == ROLE_HOST_FUNCTION;
    if (!(is_function ? (bool)function->fn : (bool)callback->callback) || resources_is_capturing(call->stream)) return;
    system_calls_intercept(); /* the function may read a file into a buffer that a later upload guards */
    pthread_mutex_lock(&lock);
    Held *held = count < MOST_HELD ? &functions[count++] : NULL;
    if (held) {
        *held = (Held){.stream = call->stream,
                       .correlation = call->record.correlation,
                       .tid = spool_thread(),
                       .time_ns = now_ns()};
        unstarted++;
    }
    pthread_mutex_unlock(&lock);
    if (held && is_function) {
        held->function = function->fn, held->data = function->userData;
        function->fn = run_function, function->userData = held;
    } else if (held) {
        held->callback = callback->callback, held->data = callback->userData;
        callback->callback = run_callback, callback->userData = held;
    }
}

/* Moves the unstarted functions of a stream, or of all streams, to a state. Returns the newest of them. */
static Held *set_state(CUstream stream, int state) {
    Held *newest = NULL;
    pthread_mutex_lock(&lock);
    for (Held *held = functions; held < functions + count; held++) {
        bool chosen = stream ? held->stream == stream && held->state <= RELEASED : held->state == HELD;
        if (chosen) held->state = state, newest = held;
    }
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
    return newest;
}

static void compare_source(const Call *call, uint64_t source, uint64_t bytes) {
    Held *newest = set_state(call->stream, CLAIMED);
    if (!newest) return;
    uint64_t before = hash_bytes((const void *)source, bytes);
    set_state(call->stream, RELEASED);
    struct timespec until = after_ns(PATIENCE_NS);
    pthread_mutex_lock(&lock);
    while (newest->state != DONE && pthread_cond_timedwait(&changed, &lock, &until) == 0) {}
    pthread_mutex_unlock(&lock);
    if (hash_bytes((const void *)source, bytes) != before)
        this_call.newest = newest, this_call.address = source, this_call.bytes = bytes;
}

/* Of a plain asynchronous copy to the GPU; 0 for any other call. */
static uint64_t pageable_source(const Call *call) {
    Holders holders;
    unsigned type = 0;
    CUpointer_attribute asked = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    uint64_t source = call->record.source;
    if (call->function->role != ROLE_COPY || !strstr(call->function->name, "Async") || blocks_find(source, &holders))
        return 0;
    if (!blocks_find(call->record.destination, &holders) || is_on_host(&holders.outer)) return 0;
    driver.cuPointerGetAttributes(1, &asked, (void *[]){&type}, source);
    return type || resources_is_capturing(call->stream) ? 0 : source;
}

void staging_on_enter(Call *call) {
    Role role = call->function->role;
    this_call.newest = NULL;
    if (role_runs_host_code(role)) return hold(call);
    if (!unstarted) return;
    uint64_t source = pageable_source(call);
    if (source) compare_source(call, source, call_argument(call, call->function->size));
    else if (role >= ROLE_AWAIT_EVENT && role <= ROLE_AWAIT_CONTEXT) set_state(NULL, RELEASED);
}

void staging_on_exit(const Call *call) {
    const Held *filler = this_call.newest;
    if (!filler || call->record.result != CUDA_SUCCESS) return;
    AccessRecord records[] = {
        {filler->time_ns, this_call.address, this_call.bytes, 1, .tid = filler->tid, .correlation = filler->correlation,
         .written = true},
        {call->record.start_ns, this_call.address, this_call.bytes, 1, .tid = call->record.tid,
         .correlation = call->record.correlation},
    };
    SPOOL_ALL(records, COUNT(records));
}
