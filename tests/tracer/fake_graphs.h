/* Graphs of kernels for the fake driver. A node's handle is its id, and a graph holds a run of consecutive nodes. */
struct CUgraph_st {
    uintptr_t first, count;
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

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    if (graph_size) return launch_store_graph(executable, stream);
    CUgraph graph = (CUgraph)executable;
    TRACED(cuGraphLaunch,
           WORK(CUpti_ActivityGraphTrace2, CUPTI_ACTIVITY_KIND_GRAPH_TRACE, stream, .graphId = 3)
           for (uintptr_t i = 0; i < graph->count && !kind_on[CUPTI_ACTIVITY_KIND_GRAPH_TRACE]; i++)
               WORK(CUpti_ActivityKernel10, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, stream, .name = "node",
                    .graphNodeId = graph->first + i),
           &(cuGraphLaunch_params){executable, stream})
}

CUptiResult cuptiGetGraphNodeId(CUgraphNode node, uint64_t *id) { return *id = (uintptr_t)node, CUPTI_SUCCESS; }
