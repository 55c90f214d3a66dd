/* A graph's arguments are fixed, so its footprint is reused as it is once two launches in a row have given the same. */
#include "races/graphs.h"

#include <pthread.h>
#include <stdlib.h>

#include "races/exclusive.h"
#include "races/graph_nodes.h"
#include "races/guesses.h"
#include "races/observer.h"
#include "races/operations.h"
#include "races/pending.h"
#include "races/unseen.h"

/* One whose footprint varies is observed this often, and then every so often. Observing is some 30 times slower. */
enum { TRIALS = 2, VARYING_TRIALS = 8, VARYING_PERIOD = 64 };

/* A kernel node as the executable graph runs it. Its tag is 1 + its place among them. */
typedef struct {
    CUgraphNode handle;
    uint64_t shape;
    uint32_t number; /* of its original */
} Copy;

typedef struct Graph {
    CUgraphExec executable;
    GraphNodes nodes;
    Copy *copies;
    size_t copy_count, numbered_count;
    uint64_t *stacks; /* by node number */
    Footprint footprint;
    Unseen lack; /* of that footprint */
    uint64_t launches, trials;
    bool varies, changed, copies_changed;
    int users; /* the list, and each launch under way */
    struct Graph *next;
} Graph;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Graph *graphs;

/* CUDA lets only one thread at a time launch or change a graph, so a launch uses its graph without the lock. */
static __thread struct {
    Graph *graph;
    bool observing, guessing;
    Unseen obstacle;
    size_t last_tag;
} launch;

static Graph **find(CUgraphExec executable) {
    Graph **link = &graphs;
    while (*link && (*link)->executable != executable) link = &(*link)->next;
    return link;
}

static Graph *borrow(CUgraphExec executable) {
    pthread_mutex_lock(&lock);
    Graph *graph = *find(executable);
    if (graph) graph->users++;
    pthread_mutex_unlock(&lock);
    return graph;
}

static void give_back(Graph *graph) {
    pthread_mutex_lock(&lock);
    bool unused = graph && --graph->users == 0;
    pthread_mutex_unlock(&lock);
    if (unused)
        graph_nodes_free(&graph->nodes), footprint_free(&graph->footprint), free(graph->stacks), free(graph->copies),
            free(graph);
}

void graphs_forget(CUgraphExec executable) {
    pthread_mutex_lock(&lock);
    Graph **link = find(executable), *graph = *link;
    if (graph) *link = graph->next;
    pthread_mutex_unlock(&lock);
    give_back(graph);
}

/* Such a node lifts every guard whatever its parameters, and has no footprint that could become outdated. */
static bool sets_a_signalling_node(const char *function) {
    static const char *const KINDS[] = {"ExecHostNode", "ExecEvent", "ExecExternalSem", "ExecBatchMemOp"};
    for (size_t i = 0; i < COUNT(KINDS); i++)
        if (strstr(function, KINDS[i])) return true;
    return false;
}

void graphs_on_changed(CUgraphExec executable, const char *function) {
    Graph *graph = sets_a_signalling_node(function) ? NULL : borrow(executable);
    if (!graph) return;
    bool only_kernels =
        strstr(function, "KernelNode") || (strstr(function, "ChildGraph") && !graph->nodes.children_copy);
    graph->changed = true, graph->copies_changed |= !only_kernels, graph->trials = 0;
    give_back(graph);
}

void graphs_read(CUgraphExec executable, CUgraph source) {
    graphs_forget(executable);
    Graph *graph = calloc(1, sizeof *graph);
    if (!graph) return;
    graph->executable = executable, graph->users = 1;
    graph_nodes_read(source, &graph->nodes);
    arguments_drop_repeats(&graph->nodes.pointers), arguments_drop_repeats(&graph->nodes.unpatched_pointers);
    graph->stacks = calloc(graph->nodes.node_count + 1, sizeof *graph->stacks);
    graph->copies = calloc(graph->nodes.kernel_count + 1, sizeof *graph->copies);
    if (!graph->stacks || !graph->copies) return give_back(graph);
    for (size_t i = 0; i < graph->nodes.node_count; i++) graph->stacks[i + 1] = graph->nodes.nodes[i].stack;
    pthread_mutex_lock(&lock);
    graph->next = graphs, graphs = graph;
    pthread_mutex_unlock(&lock);
}

uint32_t graphs_tag_of(const SanitizerNode *node) {
    Graph *graph = launch.observing ? launch.graph : NULL;
    if (!graph) return 0;
    for (size_t i = 0; i < graph->copy_count; i++) {
        size_t place = (launch.last_tag + i) % graph->copy_count; /* they come in the same order each time */
        if (graph->copies[place].handle == node->node) return (uint32_t)(launch.last_tag = place + 1);
    }
    if (graph->copy_count == graph->nodes.kernel_count) return 0;
    graph->copies[graph->copy_count++] = (Copy){node->node, graph_nodes_shape(node->launch.name, node->launch.grid), 0};
    return (uint32_t)graph->copy_count;
}

/* Turns tags into node numbers. */
static void number_nodes(Graph *graph, Footprint *footprint) {
    while (graph->numbered_count < graph->copy_count) {
        Copy *copy = &graph->copies[graph->numbered_count++];
        Footprint own = {0};
        for (size_t i = 0; i < footprint->count; i++)
            if (footprint->ranges[i].tag == graph->numbered_count) footprint_append(&own, footprint->ranges[i]);
        copy->number = graph_nodes_claim(&graph->nodes, copy->shape, &own);
        footprint_free(&own);
    }
    for (Range *range = footprint->ranges; range < footprint->ranges + footprint->count; range++)
        range->tag = range->tag ? graph->copies[range->tag - 1].number : 0;
}

static bool is_observation_due(const Graph *graph) {
    if (graph->lack == UNSEEN_NOT_ALONE) return false; /* it may wait for the host, every time */
    if (graph->trials < (graph->varies ? VARYING_TRIALS : TRIALS)) return true;
    uint64_t count = graph->launches;
    return graph->varies ? count % VARYING_PERIOD == 0 : !(count & (count - 1)) && __builtin_ctzll(count) % 4 == 0;
}

static void guess(const Call *call, const Pointers *pointers, bool may_compare) {
    Pointers copy = {.scalars = pointers->scalars};
    for (size_t i = 0; i < pointers->count; i++) arguments_append(&copy, &pointers->items[i]);
    launch.guessing = true;
    guesses_begin(call, copy, 0, may_compare);
}

void graphs_on_enter(const Call *call) {
    Graph *graph = borrow((CUgraphExec)call_argument(call, FIRST_ARGUMENT));
    launch.graph = graph, launch.observing = launch.guessing = false, launch.obstacle = UNSEEN_NOTHING;
    if (!graph) return exclusive_hold_off();
    graph->launches++;
    bool observable = graph->nodes.unpatched_count < graph->nodes.kernel_count;
    if (observable && is_observation_due(graph)) {
        launch.obstacle = !exclusive_enter(call)  ? UNSEEN_NOT_ALONE
                          : !observer_begin(call) ? UNSEEN_NO_ROOM
                                                  : UNSEEN_NOTHING;
        launch.observing = !launch.obstacle;
    }
    if (launch.observing) return;
    if (graph->trials) launch.obstacle = UNSEEN_NOTHING;
    if (!graph->trials && !graph->changed) guess(call, &graph->nodes.pointers, launch.obstacle != UNSEEN_NOT_ALONE);
    else exclusive_hold_off();
}

static bool same_footprints(const Footprint *a, const Footprint *b) {
    for (size_t i = 0; a->count == b->count && i < a->count; i++) {
        const Range *x = &a->ranges[i], *y = &b->ranges[i];
        if (x->address != y->address || range_end(x) != range_end(y) || x->bytes != y->bytes || x->mode != y->mode)
            return false;
    }
    return a->count == b->count;
}

static void conclude_observation(const Call *call, Graph *graph, bool executed) {
    Footprint seen = {0};
    Unseen lack = observer_end(call, executed, &seen);
    if (!executed) return;
    number_nodes(graph, &seen);
    graph->varies |= graph->trials && !same_footprints(&graph->footprint, &seen);
    footprint_free(&graph->footprint);
    graph->footprint = seen, graph->lack = lack, graph->trials++;
}

static void write_nodes(const Call *call, const Graph *graph) {
    const GraphNodes *nodes = &graph->nodes;
    for (uint32_t i = 0; i < nodes->node_count; i++) {
        const Node *node = &nodes->nodes[i];
        if (node->type == CU_GRAPH_NODE_TYPE_KERNEL) operations_write_kernel(call, node->name);
        for (int side = 0; side < 2 && !graph->copies_changed; side++)
            copies_write(call, node->sides[side], !nodes->signals, i + 1, node->stack);
    }
    /* The branches are compared with each other in the launches that come with their edges. */
    bool is_news = launch.observing || graph->launches == 1;
    for (size_t i = 0; is_news && !nodes->partial && i < nodes->edge_count; i++) {
        GraphEdgeRecord edge = {call->record.correlation, nodes->edges[i].source, nodes->edges[i].target};
        SPOOL(edge);
    }
    GraphEdgeRecord size = {call->record.correlation, 0, (uint32_t)nodes->node_count};
    if (is_news && !nodes->partial) SPOOL(size);
}

static void write_footprint(const Call *call, const Graph *graph) {
    footprint_write(&graph->footprint, call, graph->stacks);
    if (footprint_reaches_host(&graph->footprint)) pending_stream_done(call);
    unseen_write(call, graph->lack);
    if (graph->varies && !launch.observing) unseen_write(call, UNSEEN_VARIES);
    if (!graph->lack || graph->changed) return;
    bool only_unpatched = graph->lack == UNSEEN_NOT_PATCHED && graph->nodes.unpatched_count;
    guess(call, only_unpatched ? &graph->nodes.unpatched_pointers : &graph->nodes.pointers, false);
    guesses_end(call, true);
}

void graphs_on_exit(const Call *call, bool executed) {
    Graph *graph = launch.graph;
    if (launch.observing) conclude_observation(call, graph, executed);
    if (launch.guessing) guesses_end(call, executed);
    if (executed) {
        if (!graph || graph->nodes.signals || graph->copies_changed) pending_stream_done(call);
        if (!graph || !graph->nodes.kernel_count) operations_write_kernel(call, spool_text("graph"));
        if (graph) write_nodes(call, graph);
        if (graph && (graph->trials || !graph->nodes.kernel_count)) write_footprint(call, graph);
        else if (graph && sanitizer_is_loaded())
            unseen_write(call, launch.obstacle ? launch.obstacle : UNSEEN_NOT_PATCHED);
        bool outdated = graph && (graph->copies_changed || (graph->changed && (!graph->trials || graph->lack)));
        if (!graph || graph->nodes.partial || outdated) unseen_write(call, UNSEEN_UNREAD_GRAPH);
    }
    give_back(graph);
    launch.graph = NULL, launch.observing = false;
}
