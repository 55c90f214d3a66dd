#include "races/races.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "races/blocks.h"
#include "races/copies.h"
#include "races/cover.h"
#include "races/functions.h"
#include "races/graphs.h"
#include "races/guards.h"
#include "races/launches.h"
#include "races/pools.h"
#include "races/probe.h"
#include "races/uses.h"
#include "base/spool.h"

static atomic_bool on;

static void after_fork_in_child(void) {
    on = false;
    guards_forget_parent();
}

bool races_attach(void) {
    const char *probe_path = getenv("OVERLAPCHECK_RACES");
    if (!probe_path) return true;
    if (!race_functions_load()) {
        spool_note("failure", "the driver lacks a function that the race pass needs", 0);
        return false;
    }
    probe_configure(probe_path);
    pthread_atfork(NULL, NULL, after_fork_in_child);
    spool_note("races", NULL, 1);
    on = true;
    pools_attach();
    return true;
}

bool races_are_on(void) { return on; }

void races_end(void) {
    if (on) cover_close();
    on = false;
}

void races_at_exit(void) {
    if (on) uses_look(), uses_end(0, UINT64_MAX);
}

void races_describe(const char *name, Function *function) {
    if (on && (function->effect = effect_of(name)) && !function->name) function->name = name;
}

void races_on_context_destroyed(CUcontext context) {
    if (!on) return;
    cover_everything();
    blocks_forget_context(context);
    probe_forget_context(context);
    arguments_forget_kernels();
}

void races_on_enter(Call *call) {
    const Effect *effect = call->function->effect;
    if (!effect || !on) return;
    uses_look();
    if (effect->deed >= DOES_LAUNCH) launches_on_enter(call);
    else if (effect->deed >= FIRST_EXCLUDED_DEED) probe_hold_off();
    if (effect->deed == DOES_ALLOC) pools_attach(), blocks_before_alloc(call);
    if (effect->deed == DOES_FREE) blocks_before_free(call);
    /* The function may run, and tell other threads so, before this call returns. */
    if (effect->deed == DOES_SIGNAL_HOST) cover_before_signal(call);
}

static void on_success(const Call *call, Deed deed) {
    uint64_t event = call->record.event;
    switch (deed) {
    case DOES_ALLOC:
    case DOES_ALLOC_PITCH: blocks_after_alloc(call); break;
    case DOES_RECORD: cover_record(call); break;
    case DOES_STREAM_WAIT: cover_stream_wait(call); break;
    case DOES_AWAIT_EVENT: cover_event(event), pools_on_event_done(event); break;
    case DOES_AWAIT_STREAM: cover_stream(call); break;
    case DOES_AWAIT_CONTEXT: cover_context(call); break;
    case DOES_UNSEEN_EDGE: cover_everything(); break;
    case DOES_INSTANTIATE: graphs_read(*(CUgraphExec *)parameter_at(call, 1), (CUgraph)parameter_at(call, 9)); break;
    case DOES_UPDATE_GRAPH: graphs_read((CUgraphExec)parameter_at(call, 1), (CUgraph)parameter_at(call, 9)); break;
    case DOES_CHANGE_GRAPH: graphs_forget((CUgraphExec)parameter_at(call, 1)); break;
    case DOES_UNLOAD: arguments_forget_kernels(); break;
    case DOES_COPY ... DOES_FILL_2D: copies_on_exit(call); break;
    case DOES_UNSEEN_WORK: spool_note("unseen_work", NULL, 1); break;
    default: break;
    }
}

void races_on_exit(const Call *call) {
    const Effect *effect = call->function->effect;
    if (!effect) return;
    bool executed = on && call->record.result == CUDA_SUCCESS && !call->record.captured;
    if (effect->deed >= DOES_LAUNCH) launches_on_exit(call, executed);
    else if (effect->deed == DOES_FREE) blocks_after_free(call);
    else if (executed) on_success(call, effect->deed);
    if (executed && effect->deed >= DOES_COPY && call->has_stream) cover_work(call);
    probe_leave();
}
