/* cuptiFinalize is safe only in an exit callback, and it waits for the GPU. A wait that the program did not ask for
 * could deadlock it or break a stream capture, so CUPTI leaves only at the end of one of the program's own waits or
 * launches, when the GPU is seen to be idle. In any doubt it stays. */
#include "record/detach.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "base/spool.h"
#include "record/activities.h"
#include "record/cupti_source.h"
#include "record/resources.h"
#include "record/stopwatch.h"

enum { CUPTI_12_6 = 24 }; /* earlier versions have known crashes on detaching */
enum { POLL_US = 100 };
#define PATIENCE_NS UINT64_C(2000000)
#define FIRST_PAUSE_NS UINT64_C(10000000) /* between tries */
#define LONGEST_PAUSE_NS UINT64_C(5000000000)

static const char *const WAITS[] = {"cuCtxSynchronize", "cuStreamSynchronize", "cuEventSynchronize", "cuMemcpyDtoH_v2"};

typedef enum { NOT_YET, ALLOWED, FORBIDDEN, DETACHED } Stage;

typedef struct {
    uint64_t pause_ns;
    _Atomic uint64_t next_ns; /* the greatest value while a thread is trying */
} Tries;

static pthread_mutex_t hold = PTHREAD_MUTEX_INITIALIZER;
static _Atomic Stage stage;
static Tries after_waits = {FIRST_PAUSE_NS, 0}, after_launches = {FIRST_PAUSE_NS, 0};
static atomic_bool has_graphs, has_managed_memory;

static bool is_wait(const Function *function) {
    for (size_t i = 0; i < COUNT(WAITS); i++)
        if (strncmp(function->name, WAITS[i], strlen(WAITS[i])) == 0) return true;
    return false;
}

/* A graph that CUPTI has traced faults on its next launch once CUPTI has gone. */
static bool has_obstacles(void) { return has_graphs || has_managed_memory; }

static bool can_detach(void) {
    uint32_t version = 0;
    cupti.cuptiGetVersion(&version);
    return driver.cuCtxRecordEvent && version >= CUPTI_12_6;
}

bool detach_hold(void) {
    pthread_mutex_lock(&hold);
    if (stage != DETACHED) return true;
    pthread_mutex_unlock(&hold);
    return false;
}

void detach_release(void) { pthread_mutex_unlock(&hold); }

/* A loop that never waits is tried at its launches, but only for the stopwatch's sake, since most tries fail. */
static void watch_launches_while_timing(void) {
    static bool watching;
    if (watching == stopwatch_is_running()) return;
    watching = !watching;
    (watching ? cupti_source_watch : cupti_source_unwatch)(function_launches);
}

void detach_allow(void) {
    if (stage == NOT_YET) {
        stage = can_detach() && !has_obstacles() ? ALLOWED : FORBIDDEN;
        if (stage == ALLOWED) cupti_source_watch(is_wait);
    }
    if (stage == ALLOWED) watch_launches_while_timing();
    else stopwatch_cancel();
}

void detach_forbid(void) { stage = FORBIDDEN; }

static bool is_safe(CUcontext context) { return !has_obstacles() && resources_only_context(context); }

/* Unlike a wait, this gives up on work that needs the calling thread to go on. */
static bool becomes_idle(CUcontext context) {
    CUevent event;
    if (driver.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING) != CUDA_SUCCESS) return false;
    uint64_t until_ns = now_ns() + PATIENCE_NS;
    CUresult result = driver.cuCtxRecordEvent(context, event);
    if (result == CUDA_SUCCESS)
        while ((result = driver.cuEventQuery(event)) == CUDA_ERROR_NOT_READY && now_ns() < until_ns && !has_graphs)
            usleep(POLL_US);
    driver.cuEventDestroy_v2(event);
    return result == CUDA_SUCCESS;
}

static void detach(CUcontext context) {
    sigset_t all, before; /* a handler that exits would wait for the flusher, which needs the hold */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_mutex_trylock(&hold) == 0) {
        if (stage == ALLOWED && is_safe(context)) {
            activities_flush(true);
            spool_flush(); /* the trace is safe, whatever comes of this */
            spool_note("detached", NULL, cupti.cuptiFinalize());
            spool_flush();
            stage = DETACHED;
            stopwatch_on_detached();
        }
        pthread_mutex_unlock(&hold);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

HOT static void note_obstacles(const Call *call) {
    Role role = call->function->role;
    if (function_allocates_managed(call->function)) has_managed_memory = true;
    if (role == ROLE_BEGIN_CAPTURE || role == ROLE_INSTANTIATE) has_graphs = true;
}

static Tries *tries_after(const Function *function) {
    if (role_launches(function->role)) return stopwatch_is_running() ? &after_launches : NULL;
    return is_wait(function) ? &after_waits : NULL;
}

HOT static void try_to_detach(const Call *call) {
    Tries *tries = stage == ALLOWED && call->record.result == CUDA_SUCCESS ? tries_after(call->function) : NULL;
    if (!tries || !is_safe(call->context)) return;
    uint64_t due_ns = tries->next_ns;
    if (now_ns() < due_ns || !atomic_compare_exchange_strong(&tries->next_ns, &due_ns, UINT64_MAX)) return;
    if (becomes_idle(call->context)) detach(call->context);
    if (tries->pause_ns < LONGEST_PAUSE_NS) tries->pause_ns *= 2;
    tries->next_ns = now_ns() + tries->pause_ns;
}

const Watcher detach_watcher = {.before_call = note_obstacles, .after_call = try_to_detach};
