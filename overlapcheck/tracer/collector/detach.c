/* cuptiFinalize is safe only in an exit callback, and it waits for the GPU. A wait that the program did not ask for
 * could deadlock it or break a stream capture, so CUPTI leaves only when one of the program's own waits has ended
 * and the GPU is seen to be idle. In any doubt it stays. */
#include "detach.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "activities.h"
#include "calls.h"
#include "resources.h"
#include "spool.h"

enum { CUPTI_12_6 = 24 }; /* before it, detaching could crash a program that has graphs */
enum { POLL_US = 100, SEVERAL_THREADS = -1 };
#define FIRST_PATIENCE_NS UINT64_C(1000000)
#define LAST_PATIENCE_NS UINT64_C(512000000)

#define EVENT_FUNCTIONS(X) X(cuEventCreate) X(cuCtxRecordEvent) X(cuEventQuery) X(cuEventDestroy_v2)

static const char *const WAITS[] = {"cuCtxSynchronize", "cuStreamSynchronize", "cuEventSynchronize", "cuMemcpyDtoH_v2"};

typedef enum { NOT_YET, ALLOWED, FORBIDDEN, DETACHED } Stage;

static struct { EVENT_FUNCTIONS(POINTER_TO) } events;
static pthread_mutex_t hold = PTHREAD_MUTEX_INITIALIZER;
static _Atomic Stage stage;
static uint64_t patience_ns = FIRST_PATIENCE_NS;
static _Atomic int64_t graph_thread; /* the one that captures graphs, if any does */
static atomic_bool has_managed_memory;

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

/* Unlike a wait, this gives up on work that needs the calling thread to go on. */
static bool runs_dry(CUcontext context) {
    CUevent event;
    if (events.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING) != CUDA_SUCCESS) return false;
    uint64_t until_ns = now_ns() + patience_ns;
    CUresult result = events.cuCtxRecordEvent(context, event);
    if (result == CUDA_SUCCESS)
        while ((result = events.cuEventQuery(event)) == CUDA_ERROR_NOT_READY && now_ns() < until_ns) usleep(POLL_US);
    events.cuEventDestroy_v2(event);
    return result == CUDA_SUCCESS;
}

static bool is_safe_from_here(CUcontext context) {
    bool others_capture = graph_thread && graph_thread != spool_thread();
    return !others_capture && !calls_any_capturing() && !has_managed_memory && resources_only_context(context);
}

static void try_to_detach(CUcontext context) {
    if (runs_dry(context) && is_safe_from_here(context)) {
        activities_flush(true);
        spool_note("detached", NULL, cupti.cuptiFinalize());
        stage = DETACHED;
    } else if ((patience_ns *= 2) > LAST_PATIENCE_NS) {
        stage = FORBIDDEN;
    }
}

void detach_on_exit(const Call *call, CUresult result) {
    if (call->function->role == ROLE_MANAGED) has_managed_memory = true;
    if (call->function->role == ROLE_BEGIN_CAPTURE) {
        int64_t first = 0, self = spool_thread();
        if (!atomic_compare_exchange_strong(&graph_thread, &first, self) && first != self) graph_thread = SEVERAL_THREADS;
    }
    if (stage != ALLOWED || result != CUDA_SUCCESS || !is_wait(call->function) || !call->context) return;
    if (!is_safe_from_here(call->context) || pthread_mutex_trylock(&hold) != 0) return;
    if (stage == ALLOWED) try_to_detach(call->context);
    pthread_mutex_unlock(&hold);
}
