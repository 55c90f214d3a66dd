#include "races/graphs.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/spool.h"
#include "races/copies.h"
#include "races/pending.h"

typedef struct Graph {
    CUgraphExec executable;
    Pointers pointers;
    Span *spans;
    size_t span_count;
    bool signals; /* a node can tell the host or another stream how far the graph has come */
    bool partial;
    struct Graph *next;
} Graph;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Graph *graphs;

static Graph **find(CUgraphExec executable) {
    Graph **link = &graphs;
    while (*link && (*link)->executable != executable) link = &(*link)->next;
    return link;
}

void graphs_forget(CUgraphExec executable) {
    pthread_mutex_lock(&lock);
    Graph **link = find(executable), *graph = *link;
    if (graph) *link = graph->next, free(graph->pointers.items), free(graph->spans), free(graph);
    pthread_mutex_unlock(&lock);
}

static bool add_span(Graph *graph, Span span) {
    Span *longer = realloc(graph->spans, (graph->span_count + 1) * sizeof span);
    if (longer) graph->spans = longer, longer[graph->span_count++] = span;
    return longer;
}

static void read_nodes(CUgraph source, Graph *graph);

static bool read_node(CUgraphNode node, Graph *graph) {
    CUgraphNodeType type;
    CUDA_KERNEL_NODE_PARAMS kernel = {0};
    CUDA_MEMCPY3D copy = {0};
    CUDA_MEMSET_NODE_PARAMS fill = {0};
    CUgraph child;
    Span sides[2];
    if (driver.cuGraphNodeGetType(node, &type)) return false;
    switch (type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
        return !driver.cuGraphKernelNodeGetParams_v2(node, &kernel) &&
               arguments_scan(kernel.func ? (void *)kernel.func : kernel.kern, kernel.kernelParams, kernel.extra,
                              &graph->pointers);
    case CU_GRAPH_NODE_TYPE_MEMCPY:
        if (driver.cuGraphMemcpyNodeGetParams(node, &copy)) return false;
        copies_read_3d(&copy, sides);
        return add_span(graph, sides[0]) && add_span(graph, sides[1]);
    case CU_GRAPH_NODE_TYPE_MEMSET:
        return !driver.cuGraphMemsetNodeGetParams(node, &fill) &&
               add_span(graph, (Span){fill.dst, fill.width * fill.elementSize, fill.height, fill.pitch, 1, 0, true});
    case CU_GRAPH_NODE_TYPE_GRAPH:
        if (driver.cuGraphChildGraphNodeGetGraph(node, &child)) return false;
        return read_nodes(child, graph), true;
    case CU_GRAPH_NODE_TYPE_EMPTY:
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
    case CU_GRAPH_NODE_TYPE_MEM_FREE: return true;
    default: return graph->signals = true, type != CU_GRAPH_NODE_TYPE_CONDITIONAL;
    }
}

static void read_nodes(CUgraph source, Graph *graph) {
    size_t count = 0;
    CUgraphNode *nodes = driver.cuGraphGetNodes(source, NULL, &count) ? NULL : calloc(count + 1, sizeof *nodes);
    if (!nodes || (count && driver.cuGraphGetNodes(source, nodes, &count))) count = 0, graph->partial = true;
    for (size_t i = 0; i < count; i++) graph->partial |= !read_node(nodes[i], graph);
    free(nodes);
}

static int by_pointer_and_place(const void *left, const void *right) {
    const ArgumentRecord *a = left, *b = right;
    if (a->pointer != b->pointer) return a->pointer < b->pointer ? -1 : 1;
    return a->kernel != b->kernel ? (a->kernel < b->kernel ? -1 : 1) : a->position - b->position;
}

static void drop_repeats(Pointers *pointers) {
    size_t kept = 0;
    if (pointers->count) qsort(pointers->items, pointers->count, sizeof *pointers->items, by_pointer_and_place);
    for (size_t i = 0; i < pointers->count; i++)
        if (!kept || by_pointer_and_place(&pointers->items[kept - 1], &pointers->items[i]))
            pointers->items[kept++] = pointers->items[i];
    pointers->count = kept;
}

void graphs_read(CUgraphExec executable, CUgraph source) {
    graphs_forget(executable);
    Graph *graph = driver.cuGraphKernelNodeGetParams_v2 ? calloc(1, sizeof *graph) : NULL;
    if (!graph) return;
    read_nodes(source, graph);
    drop_repeats(&graph->pointers);
    pthread_mutex_lock(&lock);
    graph->executable = executable, graph->next = graphs, graphs = graph;
    pthread_mutex_unlock(&lock);
}

bool graphs_pointers(CUgraphExec executable, Pointers *found) {
    pthread_mutex_lock(&lock);
    const Graph *graph = *find(executable);
    bool whole = graph && !graph->partial;
    for (size_t i = 0; graph && i < graph->pointers.count; i++)
        whole &= arguments_append(found, &graph->pointers.items[i]);
    if (graph) found->scalars = graph->pointers.scalars;
    pthread_mutex_unlock(&lock);
    return whole;
}

void graphs_write_copies(const Call *call, CUgraphExec executable) {
    pthread_mutex_lock(&lock);
    const Graph *graph = *find(executable);
    if (!graph || graph->signals) pending_stream_done(call);
    for (size_t i = 0; graph && i < graph->span_count; i++) copies_write(call, graph->spans[i], !graph->signals);
    pthread_mutex_unlock(&lock);
}
