/* cuptiFinalize is safe only in an exit callback, and it waits for the GPU. A wait that the program did not ask for
 * could deadlock it or break a stream capture, so CUPTI leaves only when one of the program's own waits has ended
 * and the GPU is seen to be idle. In any doubt it stays. */
#include "record/detach.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "record/activities.h"
#include "record/calls.h"
#include "record/resources.h"
#include "base/spool.h"

enum { CUPTI_12_6 = 24 }; /* earlier versions have known crashes on detaching */
enum { POLL_US = 100 };
#define PATIENCE_NS UINT64_C(2000000)
#define FIRST_PAUSE_NS UINT64_C(10000000) /* between tries */
#define LONGEST_PAUSE_NS UINT64_C(5000000000)

#define EVENT_FUNCTIONS(X) X(cuEventCreate) X(cuCtxRecordEvent) X(cuEventQuery) X(cuEventDestroy_v2)

static const char *const WAITS[] = {"cuCtxSynchronize", "cuStreamSynchronize", "cuEventSynchronize", "cuMemcpyDtoH_v2"};

typedef enum { NOT_YET, ALLOWED, FORBIDDEN, DETACHED } Stage;

static struct { EVENT_FUNCTIONS(POINTER_TO) } events;
static pthread_mutex_t hold = PTHREAD_MUTEX_INITIALIZER;
static _Atomic Stage stage;
static uint64_t pause_ns = FIRST_PAUSE_NS;
static _Atomic uint64_t next_try_ns; /* the greatest value while a thread is trying */
static atomic_bool has_graphs, has_managed_memory;

static bool is_wait(const Function *function) {
    for (size_t i = 0; i < COUNT(WAITS); i++)
        if (strncmp(function->name, WAITS[i], strlen(WAITS[i])) == 0) return true;
    return false;
}

static bool can_detach(void) {
    uint32_t version = 0;
    cupti.cuptiGetVersion(&version);
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
#define LOAD_EVENT_FUNCTION(function) if (!library || !(events.function = dlsym(library, #function))) return false;
    EVENT_FUNCTIONS(LOAD_EVENT_FUNCTION)
    return version >= CUPTI_12_6;
}

bool detach_hold(void) {
    pthread_mutex_lock(&hold);
    if (stage != DETACHED) return true;
    pthread_mutex_unlock(&hold);
    return false;
}

void detach_release(void) { pthread_mutex_unlock(&hold); }

void detach_allow(void) {
    if (stage != NOT_YET) return;
    stage = can_detach() ? ALLOWED : FORBIDDEN;
    if (stage == ALLOWED) calls_watch(is_wait);
}

void detach_forbid(void) { stage = FORBIDDEN; }

/* A graph that CUPTI has traced faults on its next launch once CUPTI has gone. */
static bool is_safe(CUcontext context) { return !has_graphs && !has_managed_memory && resources_only_context(context); }

/* Unlike a wait, this gives up on work that needs the calling thread to go on. */
static bool runs_dry(CUcontext context) {
    CUevent event;
    if (events.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING) != CUDA_SUCCESS) return false;
    uint64_t until_ns = now_ns() + PATIENCE_NS;
    CUresult result = events.cuCtxRecordEvent(context, event);
    if (result == CUDA_SUCCESS)
        while ((result = events.cuEventQuery(event)) == CUDA_ERROR_NOT_READY && now_ns() < until_ns && !has_graphs)
            usleep(POLL_US);
    events.cuEventDestroy_v2(event);
    return result == CUDA_SUCCESS;
}

static void detach(CUcontext context) {
    sigset_t all, before; /* a handler that exits would wait for the flusher, which needs the hold */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_mutex_trylock(&hold) == 0) {
        if (stage == ALLOWED && is_safe(context)) {
            activities_flush(true);
            spool_note("detached", NULL, cupti.cuptiFinalize());
            stage = DETACHED;
        }
        pthread_mutex_unlock(&hold);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void detach_on_enter(const Call *call) {
    Role role = call->function->role;
    if (role == ROLE_MANAGED) has_managed_memory = true;
    if (role == ROLE_BEGIN_CAPTURE || role == ROLE_INSTANTIATE) has_graphs = true;
}

void detach_on_exit(const Call *call, CUresult result) {
    if (stage != ALLOWED || result != CUDA_SUCCESS || !is_wait(call->function) || !is_safe(call->context)) return;
    uint64_t due_ns = next_try_ns;
    if (now_ns() < due_ns || !atomic_compare_exchange_strong(&next_try_ns, &due_ns, UINT64_MAX)) return;
    if (runs_dry(call->context)) detach(call->context);
    if (pause_ns < LONGEST_PAUSE_NS) pause_ns *= 2;
    next_try_ns = now_ns() + pause_ns;
}
