/* Timing a graph's nodes makes a short replay a quarter slower, and an executable graph that was once timed so stays
 * slow. So a plain graph is instantiated twice. The twin takes the place of its first launches in the capture, and is
 * timed node by node. After those the program's own is launched again, and timed whole.
 * overlapcheck/tracer/cupti/whole_graphs.py joins the two.
 *
 * The driver reads a call's parameters after the callback, which is what lets the twin stand in. */
#include <pthread.h>
#include <stdatomic.h>

#include "base/spool.h"
#include "record/calls.h"
#include "record/capture.h"
#include "record/plain_graphs.h"
#include "record/resources.h"
#include "record/whole_graphs.h"

enum {
    TWIN_LAUNCHES = 32, /* more than the 20 steps of a usual capture, which are then all timed node by node */
    MOST_TWINS = 256,
    MOST_TWIN_NODES = 20000, /* in all, since each takes some kilobytes of the GPU's memory */
    MOST_WASTED_TWINS = 8,   /* a program that keeps changing or replacing its graphs would pay for each twice */
    NODE_BUDGET_NS = 40000,  /* with this long for each node between launches, timing them adds only 2% */
};

#define HARMLESS_FLAGS                                                                                                 \
    (cuuint64_t)(CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH | CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY)

typedef enum { ON_TWIN, WHOLE, BY_NODES } Timing;

typedef struct {
    CUgraphExec own, twin; /* null in a free place */
    CUcontext context;
    CUevent twin_done;
    bool twin_ran_last;
    bool own_has_run;
    unsigned long long own_stream; /* the id of its latest launch's, since a handle can be reused */
    Timing timing;
    uint32_t number, nodes, twin_launches, hurried_launches;
    uint64_t launched_ns;
} Graph;

/* CUDA lets only one thread at a time use an executable graph, so the lock guards only the places. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Graph graphs[MOST_TWINS];
static atomic_uint twins_made, twin_nodes, wasted_twins;
static __thread struct {
    Graph *graph;
    bool on_twin;
} launch;

static Graph *find(CUgraphExec executable) {
    if (!executable || !twins_made) return NULL;
    Graph *found = NULL;
    pthread_mutex_lock(&lock);
    for (Graph *graph = graphs; graph < graphs + MOST_TWINS && !found; graph++)
        if (graph->own == executable) found = graph;
    pthread_mutex_unlock(&lock);
    return found;
}

static bool keep(Graph made) {
    pthread_mutex_lock(&lock);
    Graph *place = graphs;
    while (place < graphs + MOST_TWINS && place->own) place++;
    bool has_room = place < graphs + MOST_TWINS;
    if (has_room) {
        *place = made;
        place->number = ++twins_made;
        twin_nodes += made.nodes;
    }
    pthread_mutex_unlock(&lock);
    return has_room;
}

/* Under the lock. */
static void vacate(Graph *graph) {
    twin_nodes -= graph->nodes;
    *graph = (Graph){0};
}

static void destroy_twin(const Graph *graph) {
    if (graph->twin) driver.cuGraphExecDestroy(graph->twin);
    if (graph->twin_done) driver.cuEventDestroy_v2(graph->twin_done);
}

static bool wants_twins(void) {
    bool has_functions = driver.cuGraphInstantiateWithFlags && driver.cuGraphExecGetFlags &&
                         driver.cuGraphExecDestroy && driver.cuStreamGetId;
    return has_functions && whole_graphs_are_allowed() && !capture_is_over() && wasted_twins < MOST_WASTED_TWINS;
}

static void make_twin(const Call *call) {
    const cuGraphInstantiateWithFlags_params *given = call->parameters; /* every version begins alike */
    OverheadRecord overhead = {.start_ns = now_ns(), .pthread = (uint32_t)pthread_self()};
    Graph graph = {.own = *given->phGraphExec, .context = call->context};
    cuuint64_t flags = 0;
    graph.nodes = (uint32_t)plain_graph_size(given->hGraph);
    if (!graph.nodes || twin_nodes + graph.nodes > MOST_TWIN_NODES) return;
    if (driver.cuGraphExecGetFlags(graph.own, &flags) != CUDA_SUCCESS) return;
    flags &= ~(cuuint64_t)CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD; /* it needs a stream */
    if (flags & ~HARMLESS_FLAGS) return;
    bool made = driver.cuGraphInstantiateWithFlags(&graph.twin, given->hGraph, flags) == CUDA_SUCCESS &&
                driver.cuEventCreate(&graph.twin_done, CU_EVENT_DISABLE_TIMING) == CUDA_SUCCESS;
    if (!made || !keep(graph)) destroy_twin(&graph);
    overhead.end_ns = now_ns(), overhead.name = spool_text("graph set-up");
    if (call->recorded) SPOOL(overhead);
}

/* The twin no longer does the same work, or is about to go. */
static void give_up(Graph *graph) {
    if (graph->timing == ON_TWIN) wasted_twins++;
    graph->timing = BY_NODES;
}

static CUstream stream_of(const Call *call) {
    return function_stream(call->function, ((const cuGraphLaunch_params *)call->parameters)->hStream);
}

static unsigned long long id_of(CUstream stream) {
    unsigned long long id = 0;
    driver.cuStreamGetId(stream, &id);
    return id;
}

/* CUDA runs the launches of one executable graph in order, even on different streams. The twin follows the program's
 * own by sharing its stream, and the own follows the twin by an event, which only its own context can record. */
static bool twin_keeps_the_order(const Graph *graph, CUstream stream) {
    CUcontext context = NULL;
    if (driver.cuStreamGetCtx(stream, &context) != CUDA_SUCCESS || context != graph->context) return false;
    return graph->twin_ran_last || !graph->own_has_run || graph->own_stream == id_of(stream);
}

static void before_launch(const Call *call) {
    cuGraphLaunch_params *given = (cuGraphLaunch_params *)call->parameters;
    CUstream stream = stream_of(call);
    Graph *graph = calls_any_capturing() && resources_is_capturing(stream) ? NULL : find(given->hGraph);
    if (graph && call->recorded && graph->timing == ON_TWIN && !twin_keeps_the_order(graph, stream)) give_up(graph);
    Timing timing = graph ? graph->timing : BY_NODES;
    /* Outside the capture nothing is kept, and CUPTI costs a launch least when it times it whole. */
    bool whole = whole_graphs_choose(timing == WHOLE || !call->recorded);
    if (whole && call->recorded && timing == BY_NODES) whole_graphs_forbid(); /* this launch's nodes are lost */
    launch.graph = graph, launch.on_twin = timing == ON_TWIN && call->recorded && !whole;
    if (launch.on_twin) given->hGraph = graph->twin;
    else if (graph && graph->twin_ran_last) driver.cuStreamWaitEvent(stream, graph->twin_done, 0);
    if (!call->recorded || timing == BY_NODES) return;
    GraphLaunchRecord record = {call->record.correlation, graph->number};
    SPOOL(record);
}

static void after_own_launch(Graph *graph, CUstream stream) {
    graph->twin_ran_last = false, graph->own_has_run = true;
    if (graph->timing == ON_TWIN) graph->own_stream = id_of(stream);
}

static void after_twin_launch(Graph *graph, CUstream stream) {
    driver.cuEventRecord(graph->twin_done, stream);
    graph->twin_ran_last = true;
    uint64_t now = now_ns();
    graph->hurried_launches += now - graph->launched_ns < (uint64_t)graph->nodes * NODE_BUDGET_NS;
    graph->launched_ns = now;
    if (++graph->twin_launches < TWIN_LAUNCHES) return;
    graph->timing = graph->hurried_launches > TWIN_LAUNCHES / 2 ? WHOLE : BY_NODES;
}

static void before_call(const Call *call) {
    Role role = call->function->role;
    if (role == ROLE_LAUNCH_GRAPH) return before_launch(call);
    Graph *graph = role == ROLE_INSTANTIATE ? NULL : find((CUgraphExec)call_argument(call, FIRST_ARGUMENT));
    if (graph) give_up(graph);
    if (!graph || role != ROLE_DESTROY_GRAPH) return;
    destroy_twin(graph); /* no sooner, since destroying may wait for the GPU or break a stream capture */
    pthread_mutex_lock(&lock);
    vacate(graph);
    pthread_mutex_unlock(&lock);
}

static void after_call(const Call *call) {
    if (call->record.result != CUDA_SUCCESS) return;
    if (call->function->role == ROLE_INSTANTIATE && wants_twins()) make_twin(call);
    if (call->function->role != ROLE_LAUNCH_GRAPH || !launch.graph) return;
    (launch.on_twin ? after_twin_launch : after_own_launch)(launch.graph, stream_of(call));
}

/* The driver will give their handles to other graphs. */
static void forget_context(CUcontext context) {
    pthread_mutex_lock(&lock);
    for (Graph *graph = graphs; graph < graphs + MOST_TWINS; graph++)
        if (graph->own && graph->context == context) vacate(graph);
    pthread_mutex_unlock(&lock);
}

const Watcher graph_twins_watcher = {
    .hears = function_concerns_a_graph,
    .before_call = before_call,
    .after_call = after_call,
    .on_context_destroyed = forget_context,
};
