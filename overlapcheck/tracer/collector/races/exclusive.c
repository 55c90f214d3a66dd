#include "races/exclusive.h"

#include <pthread.h>
#include <stdatomic.h>

#include "base/spool.h"
#include "races/pass.h"
#include "record/calls.h"

enum { MOST_CONTEXTS = 64 };

#define LEAST_PATIENCE_NS UINT64_C(20000000)
#define LOCK_PATIENCE_NS UINT64_C(30000000000)
#define LOCK_POLL_NS UINT64_C(20000000)
#define SPIN_NS UINT64_C(2000000)

static pthread_rwlock_t launch_lock = PTHREAD_RWLOCK_INITIALIZER;
static __thread enum { UNLOCKED, SHARED, ALONE } held;
/* A kernel may be waiting for the host to go on, so no wait is endless, and each one given up shortens the next. */
static _Atomic uint64_t patience_ns = UINT64_C(8000000000);
static struct ContextEvent {
    CUcontext context;
    CUevent event;
} events[MOST_CONTEXTS];

/* When the pass ends in the middle of another thread's launch, that thread never unlocks. */
static bool lock_launches(int (*lock)(pthread_rwlock_t *, const struct timespec *), uint64_t longest_ns) {
    for (uint64_t until_ns = now_ns() + longest_ns; races_are_on() && now_ns() < until_ns;) {
        struct timespec until = after_ns(LOCK_POLL_NS);
        if (lock(&launch_lock, &until) == 0) return true;
    }
    return false;
}

void exclusive_hold_off(void) {
    if (held == SHARED) return;
    exclusive_leave();
    if (pthread_rwlock_tryrdlock(&launch_lock) == 0 || lock_launches(pthread_rwlock_timedrdlock, LOCK_PATIENCE_NS))
        held = SHARED;
}

void exclusive_leave(void) {
    if (held != UNLOCKED) pthread_rwlock_unlock(&launch_lock);
    held = UNLOCKED;
}

static bool give_up(void) {
    if (patience_ns > LEAST_PATIENCE_NS) patience_ns = patience_ns / 2;
    return false;
}

static bool await(CUevent event) {
    CUresult result;
    for (uint64_t start_ns = now_ns(); (result = driver.cuEventQuery(event)) == CUDA_ERROR_NOT_READY;) {
        uint64_t waited_ns = now_ns() - start_ns;
        if (waited_ns > patience_ns) return give_up();
        if (waited_ns > SPIN_NS) nanosleep(&(struct timespec){0, 100000}, NULL);
    }
    return result == CUDA_SUCCESS;
}

static CUevent event_of(CUcontext context) {
    struct ContextEvent *unused = NULL;
    for (struct ContextEvent *known = events; known < events + MOST_CONTEXTS; known++) {
        if (known->context == context) return known->event;
        if (!known->context && !unused) unused = known;
    }
    if (!unused || driver.cuEventCreate(&unused->event, CU_EVENT_DISABLE_TIMING)) return NULL;
    unused->context = context;
    return unused->event;
}

bool exclusive_enter(const Call *call) {
    if (!call->context) return false;
    if (held != ALONE) {
        exclusive_leave();
        if (!lock_launches(pthread_rwlock_timedwrlock, patience_ns)) return give_up();
        held = ALONE;
    }
    /* Waiting for a context would invalidate a capture on any of its streams. */
    CUevent drained = calls_any_capturing() ? NULL : event_of(call->context);
    if (!drained) return false;
    if (driver.cuCtxRecordEvent && driver.cuCtxRecordEvent(call->context, drained) == CUDA_SUCCESS)
        return await(drained);
    return driver.cuCtxSynchronize() == CUDA_SUCCESS;
}

bool exclusive_await(const Call *call) {
    CUevent done = event_of(call->context);
    return done && driver.cuEventRecord(done, call->stream) == CUDA_SUCCESS && await(done);
}

void exclusive_forget_context(CUcontext context) {
    for (int i = 0; i < MOST_CONTEXTS; i++)
        if (events[i].context == context) events[i].context = NULL;
}
