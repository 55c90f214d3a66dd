/* The race pass: records which memory each call touches. The other files of this folder are its parts. */
#include <stdlib.h>

#include "base/spool.h"
#include "races/blocks.h"
#include "races/copies.h"
#include "races/exclusive.h"
#include "races/graph_nodes.h"
#include "races/graphs.h"
#include "races/guards.h"
#include "races/host_uses.h"
#include "races/launches.h"
#include "races/modules.h"
#include "races/observer.h"
#include "races/pass.h"
#include "races/pending.h"
#include "races/pools.h"
#include "races/probe.h"
#include "races/staging.h"
#include "races/unseen.h"
#include "record/calls.h"
#include "record/resources.h"

static bool attach(void) {
    const char *probe_path = getenv("OVERLAPCHECK_RACES");
    if (!probe_path) return true;
    const char *patches_path = getenv("OVERLAPCHECK_PATCHES");
    const char *features = getenv("OVERLAPCHECK_PATCH_FEATURES");
    probe_configure(probe_path);
    modules_configure(patches_path ? patches_path : "", features ? features : "");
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
    exclusive_forget_context(context);
    observer_forget_context(context);
    modules_forget_context(context);
    launches_forget_kernels();
}

/* Whether this thread's call began during the pass, which can end before the call does. */
static __thread bool entered;
static __thread bool is_launch; /* and not being captured */

static bool hears(const Function *function) { return races_are_on() && role_concerns_order_or_memory(function->role); }

static void enter(Call *call) {
    Role role = call->function->role;
    entered = races_are_on();
    if (!entered) return;
    host_uses_look();
    staging_on_enter(call);
    if (role == ROLE_BEGIN_CAPTURE || role == ROLE_INSTANTIATE) modules_keep_patched(call);
    is_launch = role_launches(role) && !(calls_any_capturing() && resources_is_capturing(call->stream));
    if (is_launch && role == ROLE_LAUNCH_GRAPH) graphs_on_enter(call);
    else if (is_launch) launches_on_enter(call);
    else if (role_submits_or_frees(role)) exclusive_hold_off();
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
    case ROLE_CHANGE_GRAPH: graphs_on_changed(updated->hGraphExec, call->function->name); break;
    case ROLE_GREEN_CONTEXT: pending_on_green_context(); break;
    case ROLE_DESTROY_GRAPH: graphs_forget((CUgraphExec)call_argument(call, FIRST_ARGUMENT)); break;
    case ROLE_UNLOAD: launches_forget_kernels(); break;
    case ROLE_COPY ... ROLE_MEMSET_2D: copies_on_exit(call); break;
    case ROLE_OPAQUE_WORK:
        unseen_write(call, UNSEEN_UNREAD_CALL), pending_all_done();
        break; /* it may be a signal too */
    default: break;
    }
}

static void leave(const Call *call) {
    if (!entered) return;
    Role role = call->function->role;
    bool executed = races_are_on() && call->record.result == CUDA_SUCCESS && !call->record.captured;
    if (call->record.captured && role_touches_memory(role)) graph_nodes_on_captured(call);
    staging_on_exit(call);
    if (is_launch && role == ROLE_LAUNCH_GRAPH) graphs_on_exit(call, executed);
    else if (is_launch) launches_on_exit(call, executed);
    else if (role == ROLE_FREE) blocks_after_free(call);
    else if (executed) on_success(call);
    if (executed && role_touches_memory(role) && call->has_stream) pending_on_work(call);
    exclusive_leave();
}

const Watcher races_watcher = {
    .attach = attach,
    .on_stop = stop,
    .on_finish = finish,
    .on_fork = forget_parent,
    .hears = hears,
    .on_enter = enter,
    .on_exit = leave,
    .on_context_destroyed = forget_context,
};
