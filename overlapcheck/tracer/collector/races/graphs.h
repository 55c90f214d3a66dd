/* What the nodes of each executable graph touch, read when it is instantiated. */
#pragma once
#include "races/arguments.h"

void graphs_read(CUgraphExec executable, CUgraph graph);
void graphs_forget(CUgraphExec executable);
/* Appends the pointers of its kernels. False if the graph is unknown, or was changed node by node. */
bool graphs_pointers(CUgraphExec executable, Pointers *found);
/* Records its copies and memsets as the launch's own. */
void graphs_write_copies(const Call *call, CUgraphExec executable);
