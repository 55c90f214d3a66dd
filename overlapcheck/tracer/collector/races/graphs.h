/* Records what each launch of an executable graph touches, node by node. */
#pragma once
#include "races/sanitizer.h"
#include "record/functions.h"

/* When it is instantiated or updated. */
void graphs_read(CUgraphExec executable, CUgraph source);
/* The named function changed one of its nodes. Its kernels can still be observed, but what was read of its nodes is out
 * of date. */
void graphs_on_changed(CUgraphExec executable, const char *function);
void graphs_forget(CUgraphExec executable);

void graphs_on_enter(const Call *call);
/* During a launch: the tag under which a kernel node marks its accesses. 0 if there is none. */
uint32_t graphs_tag_of(const SanitizerNode *node);
void graphs_on_exit(const Call *call, bool executed);
