/* CUPTI 13.0 crashes when it times a graph whole that was instantiated while it did not. So this is switched on from
 * before the first graph until the process ends, and the launches outside the capture are dropped here. */
#include "record/whole_graphs.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/spool.h"
#include "record/functions.h"

static atomic_uint first_recorded = UINT32_MAX, last_recorded; /* correlation ids */

bool whole_graphs_attach(void) {
    const char *asked = getenv("OVERLAPCHECK_WHOLE_GRAPHS");
    if (!asked || !*asked) return true;
    return cupti_succeeded(cupti.cuptiActivityEnable(CUPTI_ACTIVITY_KIND_GRAPH_TRACE), "timing whole graphs");
}

static void note_launch(Call *call) {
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

const Watcher whole_graphs_watcher = {.on_enter = note_launch};
