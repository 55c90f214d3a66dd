/* A plain graph only computes on its own GPU, so its nodes share out a launch's time in the same way each time. Copies
 * over a link, collectives, events and host functions wait for others, and only their own records say for how long. */
#pragma once
#include <cuda.h>

/* The number of its nodes; 0 if it is not plain, or the driver cannot tell. */
size_t plain_graph_size(CUgraph graph);
