/* Times each launch of a graph as one operation, which costs a tenth of what timing its nodes does. */
#pragma once
#include "base/libraries.h"
#include "base/records.h"

/* True unless it was asked for and CUPTI refuses. */
bool whole_graphs_attach(void);
/* False for a launch outside the capture. */
bool whole_graphs_convert(const CUpti_Activity *activity, OpRecord *op);
