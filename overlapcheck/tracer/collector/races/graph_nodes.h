/* Reads a graph's nodes and edges. A child graph's nodes stand among its parent's. */
#pragma once
#include "races/arguments.h"
#include "races/copies.h"
#include "races/footprints.h"

typedef struct {
    CUgraphNode handle;
    CUgraphNodeType type;
    uint64_t stack; /* of the call that was captured into it */
    uint64_t name;  /* a kernel's */
    uint64_t shape;
    Pointers pointers;
    bool claimed;
    Span sides[2]; /* a copy's or a memset's source and destination */
} Node;

/* Nodes are numbered from 1. */
typedef struct {
    Node *nodes;
    GraphEdgeRecord *edges;
    size_t node_count, edge_count;
    Pointers pointers, unpatched_pointers; /* of all its kernels, and of those that cannot be observed */
    size_t kernel_count, unpatched_count;
    bool signals;       /* a node can tell the host or another stream how far the graph has come */
    bool children_copy; /* a child graph has a copy or a memset */
    bool partial;       /* some node could not be read */
} GraphNodes;

/* After a call on a capturing stream: remembers its stack for the node that it made. */
void graph_nodes_on_captured(const Call *call);
void graph_nodes_read(CUgraph source, GraphNodes *graph);
uint64_t graph_nodes_shape(const char *name, const uint32_t grid[3]);
/* An executable graph runs copies of the nodes, and the driver does not say of which. Given a kernel's shape and its
 * own ranges, this returns the number of its original, or 0. */
uint32_t graph_nodes_claim(GraphNodes *graph, uint64_t shape, const Footprint *own);
void graph_nodes_free(GraphNodes *graph);
