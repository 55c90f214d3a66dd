/* The race pass: records which memory each call touches. The other files of this folder are its parts. */
#include <stdlib.h>

#include "base/spool.h"
#include "races/blocks.h"
#include "races/copies.h"
#include "races/graphs.h"
#include "races/guards.h"
#include "races/host_uses.h"
#include "races/launches.h"
#include "races/pass.h"
#include "races/pending.h"
#include "races/pools.h"
#include "races/probe.h"

static bool attach(void) {
    const char *probe_path = getenv("OVERLAPCHECK_RACES");
    if (!probe_path) return true;
    probe_configure(probe_path);
    spool_note("races", NULL, 1);
    races_switch(true);
    pools_attach();
    return true;
}

/* The capture is over, and the program goes on. */
static void stop(void) {
    if (races_are_on()) pending_close();
    races_switch(false);
}

static void finish(void) {
    if (!races_are_on()) return;
    host_uses_look();
    host_uses_end(0, UINT64_MAX);
}

static void forget_parent(void) {
    races_switch(false);
    guards_forget_parent();
}

static void forget_context(CUcontext context) {
    if (!races_are_on()) return;
    pending_all_done();
    blocks_forget_context(context);
    probe_forget_context(context);
    arguments_forget_kernels();
}

/* Whether this thread's call began during the pass, which can end before the call does. */
static __thread bool entered;

static void enter(Call *call) {
    Role role = call->function->role;
    entered = races_are_on() && role_concerns_order_or_memory(role);
    if (!entered) return;
    host_uses_look();
    if (role_launches(role)) launches_on_enter(call);
    else if (role_submits_or_frees(role)) probe_hold_off();
    if (role == ROLE_ALLOC) pools_attach(), blocks_before_alloc(call);
    if (role == ROLE_FREE) blocks_before_free(call);
    /* The function may run, and tell other threads so, before this call returns. */
    if (role_runs_host_code(role)) pending_before_signal(call);
}

static void on_success(const Call *call) {
    uint64_t event = call->record.event;
    const cuGraphInstantiateWithFlags_params *instantiated = call->parameters; /* every version begins alike */
    const cuGraphExecUpdate_v2_params *updated = call->parameters;
    switch (call->function->role) {
    case ROLE_ALLOC:
    case ROLE_ALLOC_PITCH: blocks_after_alloc(call); break;
    case ROLE_RECORD_EVENT: pending_on_record(call); break;
    case ROLE_STREAM_WAIT: pending_on_stream_wait(call); break;
    case ROLE_AWAIT_EVENT: pending_event_done(event), pools_on_event_done(event); break;
    case ROLE_AWAIT_STREAM: pending_stream_done(call); break;
    case ROLE_AWAIT_CONTEXT: pending_context_done(call); break;
    case ROLE_OPAQUE_SIGNAL: pending_all_done(); break;
    case ROLE_INSTANTIATE: graphs_read(*instantiated->phGraphExec, instantiated->hGraph); break;
    case ROLE_UPDATE_GRAPH: graphs_read(updated->hGraphExec, updated->hGraph); break;
    case ROLE_CHANGE_GRAPH: graphs_forget((CUgraphExec)call_argument(call, FIRST_ARGUMENT)); break;
    case ROLE_UNLOAD: arguments_forget_kernels(); break;
    case ROLE_COPY ... ROLE_MEMSET_2D: copies_on_exit(call); break;
    case ROLE_OPAQUE_WORK: spool_note("unseen_work", NULL, 1); break;
    default: break;
    }
}

static void leave(const Call *call) {
    if (!entered) return;
    Role role = call->function->role;
    bool executed = races_are_on() && call->record.result == CUDA_SUCCESS && !call->record.captured;
    if (role_launches(role)) launches_on_exit(call, executed);
    else if (role == ROLE_FREE) blocks_after_free(call);
    else if (executed) on_success(call);
    if (executed && role_touches_memory(role) && call->has_stream) pending_on_work(call);
    probe_leave();
}

const Watcher races_watcher = {
    .attach = attach,
    .on_stop = stop,
    .on_finish = finish,
    .on_fork = forget_parent,
    .on_enter = enter,
    .on_exit = leave,
    .on_context_destroyed = forget_context,
};
