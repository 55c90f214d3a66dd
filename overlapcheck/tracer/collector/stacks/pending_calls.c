/* Python 3.11 spins for ever where a traced function begins inside one pending call while another is queued: it will
 * not enter the function until the queue is empty, and pending calls do not nest. So ours run with tracing suspended,
 * which also hides them from the program's debugger or profiler. Python 3.10 has neither the fault nor the means. */
#include "stacks/pending_calls.h"

#include <dlfcn.h>
#include <pthread.h>

static struct {
    int (*Py_AddPendingCall)(int (*)(void *), void *);
    void *(*PyThreadState_Get)(void);
    void (*PyThreadState_EnterTracing)(void *);
    void (*PyThreadState_LeaveTracing)(void *);
} api;

static void load_api(void) {
#define LOAD(function) (api.function = dlsym(RTLD_DEFAULT, #function))
    LOAD(Py_AddPendingCall), LOAD(PyThreadState_Get);
    LOAD(PyThreadState_EnterTracing), LOAD(PyThreadState_LeaveTracing);
}

static int run_untraced(void *function) {
    void *thread = api.PyThreadState_EnterTracing ? api.PyThreadState_Get() : NULL;
    if (thread) api.PyThreadState_EnterTracing(thread);
    int status = ((PendingCall)function)();
    if (thread) api.PyThreadState_LeaveTracing(thread);
    return status;
}

bool pending_call_add(PendingCall function) {
    static pthread_once_t loaded = PTHREAD_ONCE_INIT;
    pthread_once(&loaded, load_api);
    return api.Py_AddPendingCall && api.Py_AddPendingCall(run_untraced, (void *)function) == 0;
}
