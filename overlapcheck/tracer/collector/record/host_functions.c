/* Times host functions. CUPTI has no record of them, so each is swapped for a wrapper as it is submitted. */
#include <stdlib.h>

#include "base/spool.h"
#include "record/resources.h"

typedef struct {
    CUhostFn function;
    CUstreamCallback callback;
    void *data;
    uint32_t correlation, device, generation;
} Pending;

static void CUDA_CB run_callback(CUstream stream, CUresult status, void *data) {
    Pending pending = *(Pending *)data;
    free(data);
    OpRecord op = {.start_ns = now_ns(),
                   .kind = OP_HOST_FUNCTION,
                   .ordinal = pending.device,
                   .stream = NO_STREAM,
                   .correlation = pending.correlation};
    if (pending.function) pending.function(pending.data);
    else pending.callback(stream, status, pending.data);
    op.end_ns = now_ns();
    if (pending.generation == spool_generation) SPOOL(op);
}

static void CUDA_CB run_function(void *data) { run_callback(NULL, CUDA_SUCCESS, data); }

static void wrap(Call *call) {
    cuLaunchHostFunc_params *function = (void *)call->parameters;
    cuStreamAddCallback_params *callback = (void *)call->parameters;
    bool is_function = call->function->role == ROLE_HOST_FUNCTION;
    /* A graph would run the wrapper again after it has freed its data. */
    if (!(is_function ? (bool)function->fn : (bool)callback->callback) || resources_is_capturing(call->stream)) return;
    Pending *pending = malloc(sizeof *pending);
    if (!pending) return;
    CUdevice device = 0;
    driver.cuCtxGetDevice(&device);
    *pending =
        (Pending){.correlation = call->record.correlation, .device = (uint32_t)device, .generation = spool_generation};
    if (is_function) {
        pending->function = function->fn, pending->data = function->userData;
        function->fn = run_function, function->userData = pending;
    } else {
        pending->callback = callback->callback, pending->data = callback->userData;
        callback->callback = run_callback, callback->userData = pending;
    }
}

static bool hears(const Function *function) { return role_runs_host_code(function->role); }

const Watcher host_functions_watcher = {.hears = hears, .on_enter = wrap};
