/* Where each node of a graph was made, so that its work gets that line and not the line of the graph's launch. */
#pragma once
#include <cupti.h>

void graph_nodes_on_created(const CUpti_GraphData *graph);
void graph_nodes_on_cloned(const CUpti_GraphData *graph);
