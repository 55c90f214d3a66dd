/* CUPTI times a graph's launch either node by node or as a whole, by one switch for the whole process. */
#pragma once
#include <cupti.h>
#include <stdbool.h>

#include "base/records.h"

/* False in a process whose launches are all timed node by node. */
bool whole_graphs_are_allowed(void);
void whole_graphs_forbid(void);

/* Before a launch, and on its thread. Returns whether it will be timed whole, which can differ from `wanted` while
 * another thread is launching. */
bool whole_graphs_choose(bool wanted);

/* False for a launch outside the capture. */
bool whole_graphs_convert(const CUpti_Activity *activity, OpRecord *op);
