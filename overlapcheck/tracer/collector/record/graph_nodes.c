/* A node is created inside the call that is captured or that adds it, so the stack is the program's. Instantiating a
 * graph clones its nodes, and the GPU's records name the clones. */
#include "record/graph_nodes.h"

#include "base/libraries.h"
#include "base/spool.h"
#include "stacks/stacks.h"

static uint64_t id_of(CUgraphNode node) {
    uint64_t id = 0;
    return node && cupti.cuptiGetGraphNodeId(node, &id) == CUPTI_SUCCESS ? id : 0;
}

void graph_nodes_on_created(const CUpti_GraphData *graph) {
    uint64_t id = graph ? id_of(graph->node) : 0;
    if (!id) return;
    GraphNodeRecord record = {.id = id, .time_ns = now_ns(), .stack = stacks_read(), .tid = spool_thread()};
    SPOOL(record);
}

void graph_nodes_on_cloned(const CUpti_GraphData *graph) {
    if (!graph) return;
    GraphNodeRecord record = {.id = id_of(graph->node), .original = id_of(graph->originalNode), .time_ns = now_ns()};
    if (record.id && record.original) SPOOL(record);
}
