#include "record/plain_graphs.h"

#include <stdlib.h>
#include <string.h>

#include "base/libraries.h"
#include "base/parameters.h"
#include "base/spool.h"
#include "record/memory_owner.h"

/* Wider than COMMUNICATION_KERNEL in overlapcheck/trace/names.py. A false match only costs time. */
static const char *const COMMUNICATION_WORDS[] = {
    "nccl",           "nvshmem",    "mscclpp",    "deep_ep",    "cross_device_reduce",
    "allreduce",      "all_reduce", "allgather",  "all_gather", "reducescatter",
    "reduce_scatter", "alltoall",   "all_to_all",
};

static bool only_computes(CUgraphNode node) {
    CUDA_KERNEL_NODE_PARAMS kernel = {0};
    if (driver.cuGraphKernelNodeGetParams_v2(node, &kernel) != CUDA_SUCCESS) return false;
    const char *name = parameters_kernel_name(kernel.func ? (void *)kernel.func : kernel.kern);
    for (size_t i = 0; name && i < COUNT(COMMUNICATION_WORDS); i++)
        if (strcasestr(name, COMMUNICATION_WORDS[i])) return false;
    return name != NULL;
}

/* Negative for any other memory than a GPU's own. */
static int device_of(CUmemorytype given_type, CUdeviceptr address) {
    bool may_be_on_a_gpu = given_type == CU_MEMORYTYPE_DEVICE || given_type == CU_MEMORYTYPE_UNIFIED;
    return may_be_on_a_gpu ? memory_owner(address) : OWNER_NONE;
}

static bool copies_within_a_gpu(CUgraphNode node) {
    CUDA_MEMCPY3D copy = {0};
    if (!driver.cuGraphMemcpyNodeGetParams || driver.cuGraphMemcpyNodeGetParams(node, &copy)) return false;
    int source = device_of(copy.srcMemoryType, copy.srcDevice);
    return source >= 0 && source == device_of(copy.dstMemoryType, copy.dstDevice);
}

static bool is_plain(CUgraphNode node) {
    CUgraphNodeType type;
    if (driver.cuGraphNodeGetType(node, &type) != CUDA_SUCCESS) return false;
    switch (type) {
    case CU_GRAPH_NODE_TYPE_KERNEL: return only_computes(node);
    case CU_GRAPH_NODE_TYPE_MEMCPY: return copies_within_a_gpu(node);
    case CU_GRAPH_NODE_TYPE_MEMSET:
    case CU_GRAPH_NODE_TYPE_EMPTY: return true;
    default: return false;
    }
}

size_t plain_graph_size(CUgraph graph) {
    size_t count = 0;
    if (!driver.cuGraphGetNodes || !driver.cuGraphNodeGetType || !driver.cuGraphKernelNodeGetParams_v2) return 0;
    if (driver.cuGraphGetNodes(graph, NULL, &count) != CUDA_SUCCESS || !count) return 0;
    CUgraphNode *nodes = calloc(count, sizeof *nodes);
    bool plain = nodes && driver.cuGraphGetNodes(graph, nodes, &count) == CUDA_SUCCESS;
    for (size_t i = 0; plain && i < count; i++) plain = is_plain(nodes[i]);
    free(nodes);
    return plain ? count : 0;
}
