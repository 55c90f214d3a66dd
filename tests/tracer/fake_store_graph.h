/* The fake driver's one graph whose kernels touch memory. A program builds it with `fake_graph_add`. */
static struct { Store job; void *arguments[6]; int after; } graph_nodes[8];
static size_t graph_size;

/* `after` is the number of the node that it follows, or -1. */
void fake_graph_add(uint32_t *out, uint32_t *in, int after) {
    Store *job = &graph_nodes[graph_size].job;
    *job = (Store){out, in, 0, 256, 1, 1};
    memcpy(graph_nodes[graph_size].arguments, (void *[]){&job->out, &job->in, &job->offset, &job->count, &job->stride, &job->value}, 48);
    graph_nodes[graph_size++].after = after;
}

#define NODE(i) ((CUgraphNode)&graph_nodes[i])
#define COPY_OF_NODE(i) ((CUgraphNode)((uintptr_t)NODE(i) | 1)) /* an executable graph has handles of its own */

static void run_graph(void) {
    for (size_t i = graph_size; i-- > 0;) { /* the collector must not rely on their order */
        Sanitizer_GraphNodeLaunchData data = {.node = COPY_OF_NODE(i), .nodeType = CU_GRAPH_NODE_TYPE_KERNEL,
                                              .launchData = launch_of(function_named("store"), "store")};
        tell_sanitizer(SANITIZER_CB_DOMAIN_GRAPHS, SANITIZER_CBID_GRAPHS_NODE_LAUNCH_BEGIN, &data);
        store(graph_nodes[i].job);
    }
}

static CUresult launch_store_graph(CUgraphExec graph, CUstream stream) {
    TRACED(cuGraphLaunch, run_graph(); WORK(CUpti_ActivityKernel10, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, stream, .name = "store"),
           &(cuGraphLaunch_params){graph, stream})
}

CUresult cuGraphGetEdges(CUgraph graph, CUgraphNode *from, CUgraphNode *to, CUgraphEdgeData *data, size_t *count) {
    *count = 0;
    for (size_t i = 0; i < graph_size; i++) {
        if (graph_nodes[i].after >= 0 && from) from[*count] = NODE(graph_nodes[i].after), to[*count] = NODE(i);
        *count += graph_nodes[i].after >= 0;
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type) {
    *type = getenv("FAKE_HOST_NODES") ? CU_GRAPH_NODE_TYPE_HOST : CU_GRAPH_NODE_TYPE_KERNEL;
    return CUDA_SUCCESS;
}

CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS *kernel) {
    *kernel = (CUDA_KERNEL_NODE_PARAMS){.func = function_named("store"), .kernelParams = ((__typeof__(graph_nodes + 0))node)->arguments};
    return CUDA_SUCCESS;
}
