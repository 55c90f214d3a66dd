/* Graphs of kernels for the fake driver. A node's handle is its id, and a graph holds a run of consecutive nodes. */
struct CUgraph_st {
    uintptr_t first, count;
    char can_be_whole;
};
static uintptr_t next_node = 1;

static void tell_of_node(CUpti_CallbackId id, uintptr_t node, uintptr_t original) {
    CUpti_GraphData graph = {.node = (CUgraphNode)node, .originalNode = (CUgraphNode)original};
    CUpti_ResourceData data = {.resourceDescriptor = &graph};
    if (subscriber && resource_callback_on[id]) subscriber(NULL, CUPTI_CB_DOMAIN_RESOURCE, id, &data);
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags) {
    *graph = malloc(sizeof **graph);
    **graph = (struct CUgraph_st){next_node, 0};
    return CUDA_SUCCESS;
}

CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                              const CUDA_KERNEL_NODE_PARAMS *kernel) {
    graph->count++;
    tell_of_node(CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, next_node++, 0);
    return CUDA_SUCCESS;
}

CUresult cuGraphClone(CUgraph *clone, CUgraph graph) {
    cuGraphCreate(clone, 0);
    for (uintptr_t i = 0; graph && i < graph->count; i++) {
        cuGraphAddKernelNode(NULL, *clone, NULL, 0, NULL);
        tell_of_node(CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED, next_node - 1, graph->first + i);
    }
    return CUDA_SUCCESS;
}

CUgraphExec latest_launched;
int live_executables;
void (*inside_launch)(void); /* for what another thread does meanwhile */

static void instantiate(CUgraphExec *executable, CUgraph graph) {
    cuGraphClone((CUgraph *)executable, graph);
    ((CUgraph)*executable)->can_be_whole = kind_on[CUPTI_ACTIVITY_KIND_GRAPH_TRACE];
    live_executables++;
}

static void run_nodes(const cuGraphLaunch_params *given, uint32_t number) {
    CUgraph graph = (CUgraph)(latest_launched = given->hGraph);
    if (kind_on[CUPTI_ACTIVITY_KIND_GRAPH_TRACE] && !graph->can_be_whole) abort(); /* as CUPTI 13.0 does */
    WORK(CUpti_ActivityGraphTrace2, CUPTI_ACTIVITY_KIND_GRAPH_TRACE, given->hStream, .graphId = 3)
    for (uintptr_t i = 0; i < graph->count && !kind_on[CUPTI_ACTIVITY_KIND_GRAPH_TRACE]; i++)
        WORK(CUpti_ActivityKernel10, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, given->hStream, .name = "node",
             .graphNodeId = graph->first + i)
    if (inside_launch) inside_launch();
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    if (graph_size) return launch_store_graph(executable, stream);
    TRACED(cuGraphLaunch, run_nodes(parameters, number), &(cuGraphLaunch_params){executable, stream})
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
    *count = graph_size || !graph ? graph_size : graph->count;
    for (size_t i = 0; nodes && i < *count; i++) nodes[i] = NODE(i % 8);
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *e, CUgraph g, unsigned long long f) { TRACED(cuGraphInstantiateWithFlags, instantiate(e, g), &(cuGraphInstantiateWithFlags_params){e, g, f}) }
CUresult cuGraphExecDestroy(CUgraphExec e) { TRACED(cuGraphExecDestroy, live_executables--, &(cuGraphExecDestroy_params){e}) }
CUresult cuGraphNodeSetEnabled(CUgraphExec e, CUgraphNode n, unsigned on) { TRACED(cuGraphNodeSetEnabled, , &(cuGraphNodeSetEnabled_params){e, n, on}) }
CUresult cuGraphExecHostNodeSetParams(CUgraphExec e, CUgraphNode n, const CUDA_HOST_NODE_PARAMS *p) { TRACED(cuGraphExecHostNodeSetParams, , &(cuGraphExecHostNodeSetParams_params){e, n, p}) }
CUresult cuGraphExecEventRecordNodeSetEvent(CUgraphExec e, CUgraphNode n, CUevent v) { TRACED(cuGraphExecEventRecordNodeSetEvent, , &(cuGraphExecEventRecordNodeSetEvent_params){e, n, v}) }
CUresult cuGraphExecGetFlags(CUgraphExec e, cuuint64_t *flags) { return *flags = 0, CUDA_SUCCESS; }
CUptiResult cuptiGetGraphNodeId(CUgraphNode node, uint64_t *id) { return *id = (uintptr_t)node, CUPTI_SUCCESS; }
