/* CUPTI 13.0 crashes when it times a graph whole that was instantiated while the switch was off. So every instantiation
 * turns it on, and if one had to go without, it is never turned on again. It is not moved under another thread's
 * launch.
 */
#include "record/whole_graphs.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/spool.h"
#include "record/functions.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool allowed;
static bool is_on;
static int launching, instantiating;                           /* threads */
static atomic_uint first_recorded = UINT32_MAX, last_recorded; /* correlation ids */

static bool attach(void) {
    const char *asked = getenv("OVERLAPCHECK_WHOLE_GRAPHS");
    allowed = asked && *asked;
    return true;
}

bool whole_graphs_are_allowed(void) { return allowed; }

void whole_graphs_forbid(void) { allowed = false; }

static void try_to_switch(bool on) {
    if (on == is_on || launching) return;
    CUptiResult result = (on ? cupti.cuptiActivityEnable : cupti.cuptiActivityDisable)(CUPTI_ACTIVITY_KIND_GRAPH_TRACE);
    if (result == CUPTI_SUCCESS) is_on = on;
}

bool whole_graphs_choose(bool wanted) {
    pthread_mutex_lock(&lock);
    try_to_switch(wanted && allowed);
    if (instantiating && !is_on) allowed = false;
    launching++;
    bool whole = is_on;
    pthread_mutex_unlock(&lock);
    return whole;
}

static void before_call(const Call *call) {
    if (call->function->role != ROLE_INSTANTIATE) return;
    pthread_mutex_lock(&lock);
    instantiating++;
    if (allowed) try_to_switch(true);
    if (!is_on) allowed = false;
    pthread_mutex_unlock(&lock);
}

static void after_call(const Call *call) {
    Role role = call->function->role;
    if (role != ROLE_INSTANTIATE && role != ROLE_LAUNCH_GRAPH) return;
    pthread_mutex_lock(&lock);
    if (role == ROLE_INSTANTIATE) instantiating--;
    else launching--;
    pthread_mutex_unlock(&lock);
}

static void note_recorded_launch(Call *call) {
    if (call->function->role != ROLE_LAUNCH_GRAPH) return;
    unsigned id = call->record.correlation, first = first_recorded, last = last_recorded;
    while (id < first && !atomic_compare_exchange_weak(&first_recorded, &first, id)) {}
    while (id > last && !atomic_compare_exchange_weak(&last_recorded, &last, id)) {}
}

bool whole_graphs_convert(const CUpti_Activity *activity, OpRecord *op) {
    const CUpti_ActivityGraphTrace2 *graph = (const void *)activity;
    if (graph->correlationId < first_recorded || graph->correlationId > last_recorded) return false;
    char name[32];
    snprintf(name, sizeof name, "Graph %u", graph->graphId);
    *op = (OpRecord){
        .start_ns = graph->start,
        .end_ns = graph->end,
        .name = spool_text(name),
        .ordinal = graph->deviceId,
        .context = graph->contextId,
        .stream = graph->streamId,
        .correlation = graph->correlationId,
        .kind = OP_GRAPH,
    };
    return true;
}

const Watcher whole_graphs_watcher = {
    .attach = attach,
    .hears = function_concerns_a_graph,
    .on_enter = note_recorded_launch,
    .before_call = before_call,
    .after_call = after_call,
};
