/* The ranges that copies and memsets touch. */
#pragma once
#include "record/functions.h"

typedef struct {
    uint64_t address, bytes, rows, pitch, slices, slice_pitch;
    bool written;
} Span;

/* The source and the destination. A CUDA array has no address, so its side's is 0. */
void copies_read_3d(const CUDA_MEMCPY3D *copy, Span sides[2]);
/* Records a span, and guards it if it is pinned memory that the call does not wait for. In a graph, it belongs to a
 * node that was captured from `stack`. Otherwise both are 0. */
void copies_write(const Call *call, Span span, bool asynchronous, uint32_t graph_node, uint64_t stack);
void copies_on_exit(const Call *call);
