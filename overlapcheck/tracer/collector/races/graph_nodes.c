#include "races/graph_nodes.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>

#include "base/parameters.h"
#include "base/spool.h"
#include "races/modules.h"

/* A node's handle with its stack, or with its numbers. */
typedef struct {
    CUgraphNode handle;
    uint64_t stack;
    uint32_t first, last; /* they differ for a child graph, which begins at one node and ends at another */
} Entry;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *captured;

static int by_handle(const void *left, const void *right) {
    uintptr_t a = (uintptr_t)((const Entry *)left)->handle, b = (uintptr_t)((const Entry *)right)->handle;
    return a < b ? -1 : a > b;
}

void graph_nodes_on_captured(const Call *call) {
    CUstreamCaptureStatus status;
    const CUgraphNode *last = NULL;
    const CUgraphEdgeData *edges;
    size_t count = 0;
    if (!driver.cuStreamGetCaptureInfo_v3 ||
        driver.cuStreamGetCaptureInfo_v3(call->stream, &status, NULL, NULL, &last, &edges, &count) || count != 1)
        return;
    Entry *entry = malloc(sizeof *entry);
    if (!entry) return;
    *entry = (Entry){last[0], .stack = call->record.stack};
    pthread_mutex_lock(&lock);
    Entry **kept = tsearch(entry, &captured, by_handle);
    if (kept) (*kept)->stack = entry->stack;
    if (!kept || *kept != entry) free(entry);
    pthread_mutex_unlock(&lock);
}

static uint64_t stack_of(CUgraphNode handle) {
    pthread_mutex_lock(&lock);
    Entry **kept = tfind(&(Entry){.handle = handle}, &captured, by_handle);
    uint64_t stack = kept ? (*kept)->stack : 0;
    pthread_mutex_unlock(&lock);
    return stack;
}

/* Makes room for one more item. An array is full whenever its count is 0 or a power of two. */
static void *grown(void *items, size_t count, size_t item_bytes) {
    return count & (count - 1) ? items : realloc(items, (count ? 2 * count : 1) * item_bytes);
}

static uint32_t add_node(GraphNodes *graph, Node node) {
    Node *nodes = grown(graph->nodes, graph->node_count, sizeof node);
    if (nodes) graph->nodes = nodes, nodes[graph->node_count++] = node;
    graph->partial |= !nodes;
    return (uint32_t)graph->node_count;
}

static void add_edge(GraphNodes *graph, uint32_t source, uint32_t target) {
    GraphEdgeRecord *edges = grown(graph->edges, graph->edge_count, sizeof *edges);
    if (edges) graph->edges = edges, edges[graph->edge_count++] = (GraphEdgeRecord){0, source, target};
    graph->partial |= !edges;
}

uint64_t graph_nodes_shape(const char *name, const uint32_t grid[3]) {
    return hash_step(name ? hash_bytes(name, strlen(name)) : 0, hash_bytes(grid, 3 * sizeof *grid));
}

/* How well a node's pointers explain the ranges. Most ranges begin at a pointer, and the rest mostly hold one. */
static size_t agreement(const Node *node, const Footprint *own) {
    size_t score = 0;
    for (const Range *range = own->ranges; range < own->ranges + own->count; range++) {
        size_t best = 0;
        for (size_t i = 0; i < node->pointers.count && best < 2; i++) {
            uint64_t pointer = node->pointers.items[i].pointer;
            if (pointer >= range->address && pointer < range_end(range)) best = 1 + (pointer == range->address);
        }
        score += best;
    }
    return score;
}

/* Among equals the first is taken, because the copies run in the order in which their originals were added. */
uint32_t graph_nodes_claim(GraphNodes *graph, uint64_t shape, const Footprint *own) {
    Node *found = NULL;
    size_t best = 0;
    for (Node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (node->type != CU_GRAPH_NODE_TYPE_KERNEL || node->shape != shape || node->claimed) continue;
        size_t score = agreement(node, own);
        if (!found || score > best) found = node, best = score;
    }
    if (found) found->claimed = true;
    return found ? (uint32_t)(found - graph->nodes) + 1 : 0;
}

static bool read_kernel(Node *node, GraphNodes *graph) {
    CUDA_KERNEL_NODE_PARAMS given = {0};
    if (driver.cuGraphKernelNodeGetParams_v2(node->handle, &given)) return false;
    Kernel kernel = {given.func ? (void *)given.func : given.kern, given.kernelParams, given.extra, 0};
    const char *name = parameters_kernel_name(kernel.handle);
    node->name = spool_text(name);
    node->shape = graph_nodes_shape(name, (uint32_t[]){given.gridDimX, given.gridDimY, given.gridDimZ});
    bool patched = sanitizer_is_loaded() && modules_is_patched(modules_of_kernel(kernel.handle));
    bool read = arguments_scan(&kernel, &node->pointers);
    graph->kernel_count++, graph->unpatched_count += !patched;
    graph->pointers.scalars = hash_step(graph->pointers.scalars, node->pointers.scalars);
    for (const ArgumentRecord *pointer = node->pointers.items; pointer < node->pointers.items + node->pointers.count;
         pointer++)
        read &= arguments_append(&graph->pointers, pointer) &&
                (patched || arguments_append(&graph->unpatched_pointers, pointer));
    return read;
}

static bool read_node(Node *node, GraphNodes *graph) {
    CUDA_MEMCPY3D copy = {0};
    CUDA_MEMSET_NODE_PARAMS fill = {0};
    if (driver.cuGraphNodeGetType(node->handle, &node->type)) return false;
    switch (node->type) {
    case CU_GRAPH_NODE_TYPE_KERNEL: return read_kernel(node, graph);
    case CU_GRAPH_NODE_TYPE_MEMCPY:
        if (driver.cuGraphMemcpyNodeGetParams(node->handle, &copy)) return false;
        return copies_read_3d(&copy, node->sides), true;
    case CU_GRAPH_NODE_TYPE_MEMSET:
        if (driver.cuGraphMemsetNodeGetParams(node->handle, &fill)) return false;
        node->sides[1] = (Span){fill.dst, fill.width * fill.elementSize, fill.height, fill.pitch, 1, 0, true};
        return true;
    case CU_GRAPH_NODE_TYPE_GRAPH:
    case CU_GRAPH_NODE_TYPE_EMPTY:
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
    case CU_GRAPH_NODE_TYPE_MEM_FREE: return true;
    default: return graph->signals = true, node->type != CU_GRAPH_NODE_TYPE_CONDITIONAL;
    }
}

static bool read_edges(CUgraph source, Entry *entries, size_t entry_count, GraphNodes *graph) {
    size_t count = 0;
    if (!driver.cuGraphGetEdges_v2 || driver.cuGraphGetEdges_v2(source, NULL, NULL, NULL, &count)) return false;
    CUgraphNode *ends = calloc(2 * count + 1, sizeof *ends);
    CUgraphEdgeData *kinds = calloc(count + 1, sizeof *kinds);
    bool read = ends && kinds && (!count || !driver.cuGraphGetEdges_v2(source, ends, ends + count, kinds, &count));
    qsort(entries, entry_count, sizeof *entries, by_handle);
    for (size_t i = 0; read && i < count; i++) {
        const Entry *from = bsearch(&(Entry){.handle = ends[i]}, entries, entry_count, sizeof *entries, by_handle);
        const Entry *to =
            bsearch(&(Entry){.handle = ends[count + i]}, entries, entry_count, sizeof *entries, by_handle);
        if ((read = from && to)) add_edge(graph, from->last, to->first);
    }
    free(ends), free(kinds);
    return read;
}

/* Returns the node at which the child ends. */
static uint32_t read_child(CUgraphNode handle, uint32_t beginning, GraphNodes *graph) {
    CUgraph child;
    if (driver.cuGraphChildGraphNodeGetGraph(handle, &child)) return graph->partial = true, beginning;
    graph_nodes_read(child, graph);
    uint32_t end = add_node(graph, (Node){.type = CU_GRAPH_NODE_TYPE_EMPTY});
    for (uint32_t inside = beginning + 1; inside < end; inside++) {
        add_edge(graph, beginning, inside), add_edge(graph, inside, end);
        graph->children_copy |= graph->nodes[inside - 1].sides[1].bytes > 0;
    }
    add_edge(graph, beginning, end);
    return end;
}

void graph_nodes_read(CUgraph source, GraphNodes *graph) {
    size_t count = 0;
    bool counted = driver.cuGraphKernelNodeGetParams_v2 && !driver.cuGraphGetNodes(source, NULL, &count);
    CUgraphNode *handles = calloc(count + 1, sizeof *handles);
    Entry *entries = calloc(count + 1, sizeof *entries);
    bool listed = counted && handles && entries && (!count || !driver.cuGraphGetNodes(source, handles, &count));
    for (size_t i = 0; listed && i < count; i++) {
        Node node = {handles[i], CU_GRAPH_NODE_TYPE_EMPTY, .stack = stack_of(handles[i])};
        if (!read_node(&node, graph)) graph->partial = true;
        uint32_t number = add_node(graph, node);
        uint32_t last = node.type == CU_GRAPH_NODE_TYPE_GRAPH ? read_child(handles[i], number, graph) : number;
        entries[i] = (Entry){handles[i], 0, number, last};
    }
    if (!listed || !read_edges(source, entries, count, graph)) graph->partial = true;
    free(handles), free(entries);
}

void graph_nodes_free(GraphNodes *graph) {
    for (size_t i = 0; i < graph->node_count; i++) free(graph->nodes[i].pointers.items);
    free(graph->nodes), free(graph->edges), free(graph->pointers.items), free(graph->unpatched_pointers.items);
}
