#include "races/copies.h"

#include <unistd.h>

#include "races/blocks.h"
#include "races/host_uses.h"
#include "races/operations.h"
#include "races/pending.h"
#include "races/stepping.h"
#include "races/system_calls.h"
#include "races/unseen.h"

#define SIDE_3D(copy, side, is_written)                                                                                \
    (Span) {                                                                                                           \
        FIRST_BYTE(copy, side, copy->side##Z * copy->side##Height + copy->side##Y), copy->WidthInBytes, copy->Height,  \
            copy->side##Pitch, copy->Depth, copy->side##Pitch * copy->side##Height, is_written                         \
    }

void copies_read_3d(const CUDA_MEMCPY3D *copy, Span sides[2]) {
    sides[0] = SIDE_3D(copy, src, false), sides[1] = SIDE_3D(copy, dst, true);
}

static Span line(uint64_t address, uint64_t bytes, bool written) { return (Span){address, bytes, 1, 0, 1, 0, written}; }

static uint64_t total_bytes(const Span *span) { return span->bytes * span->rows * span->slices; }

/* Registered memory shares its pages with the rest of the heap, locks included, so only the driver's own is guarded. */
static bool guard_shared_page(const Call *call, Guard guard, uint64_t page, const Block *outer) {
    guard.first_page = page, guard.end_page = page + (uint64_t)getpagesize();
    guard.shared = true, guard.watchable = false;
    bool inside = page >= outer->address && guard.end_page <= outer->address + outer->room;
    if (outer->kind != BLOCK_PINNED || !inside || !stepping_is_possible()) return false;
    system_calls_intercept();
    return pending_add(call, guard);
}

/* False if some of the span's bytes are left unguarded. */
static bool guard(const Call *call, const Span *span, const Holders *holders) {
    const Block *outer = &holders->outer, *inner = &holders->inner;
    uint64_t page_bytes = (uint64_t)getpagesize(), end = span->address + span->bytes;
    uint64_t first_page = (span->address + page_bytes - 1) & -page_bytes, end_page = end & -page_bytes;
    bool rest_unused = inner->address == outer->address && end >= inner->address + inner->bytes;
    if (rest_unused && end_page < end && end_page + page_bytes <= outer->address + outer->room) end_page += page_bytes;
    if (outer->read_only) return true;
    if (end > outer->address + outer->room || span->rows > 1 || span->slices > 1) return false;
    bool watchable = outer->watchable && first_page == span->address && end_page >= end;
    Guard pages = {
        first_page, end_page, span->address, end, span->written, watchable, .correlation = call->record.correlation};
    bool whole = first_page >= end_page || pending_add(call, pages);
    if (span->address < first_page) whole &= guard_shared_page(call, pages, first_page - page_bytes, outer);
    if (end_page < end && end_page >= first_page) whole &= guard_shared_page(call, pages, end_page, outer);
    /* A small download can be a flag that the host polls, which would go unnoticed. */
    if (!whole && first_page >= end_page && span->written) pending_stream_done(call);
    return whole;
}

void copies_write(const Call *call, Span span, bool asynchronous, uint32_t graph_node, uint64_t stack) {
    Holders holders;
    /* Pageable memory is left out: the driver is done with it when the call returns. */
    if (!span.bytes || !span.rows) return;
    bool in_block = blocks_find(span.address, &holders);
    if (!in_block && !blocks_is_other_device_memory(span.address)) return;
    if (span.slices > 1 && span.slice_pitch == span.pitch * span.rows) span.rows *= span.slices, span.slices = 1;
    if (span.pitch == span.bytes) span.bytes *= span.rows, span.rows = 1;
    for (uint64_t slice = 0; slice < span.slices; slice++) {
        AccessRecord record = {
            .time_ns = call->record.start_ns,
            .address = span.address + slice * span.slice_pitch,
            .bytes = span.bytes,
            .rows = span.rows,
            .pitch = span.pitch,
            .stack = stack,
            .tid = call->record.tid,
            .correlation = call->record.correlation,
            .written = span.written,
            .graph_node = graph_node,
        };
        SPOOL(record);
    }
    if (!in_block || !is_on_host(&holders.outer)) return;
    host_uses_end(span.address, span.bytes);
    if (asynchronous && !guard(call, &span, &holders)) unseen_write(call, UNSEEN_HOST_SIDE);
}

static bool is_device_memory(uint64_t address) {
    Holders holders;
    if (!blocks_find(address, &holders)) return blocks_is_other_device_memory(address);
    return !is_on_host(&holders.outer) && holders.outer.kind != BLOCK_MANAGED;
}

static bool is_async(const Call *call) { return strstr(call->function->name, "Async"); }

static void write_copy(const Call *call, Span source, Span target) {
    Holders holders;
    bool from_device = is_device_memory(source.address), to_device = is_device_memory(target.address);
    bool to_pageable = from_device && target.address && !to_device && !blocks_find(target.address, &holders);
    /* A download to pageable memory holds the host whatever the call's name says, unless it comes with attributes. */
    bool holds_host = is_async(call) ? to_pageable && !call->function->never_waits : !(from_device && to_device);
    if (holds_host) pending_stream_done(call);
    else if (to_pageable) unseen_write(call, UNSEEN_HOST_SIDE);
    operations_write_copy(call, source.address, target.address, total_bytes(&source));
    copies_write(call, source, !holds_host && from_device != to_device, 0, 0);
    copies_write(call, target, !holds_host && from_device != to_device, 0, 0);
}

static void write_memset(const Call *call, Span target) {
    Holders holders;
    bool on_host = blocks_find(target.address, &holders) && is_on_host(&holders.outer);
    if (on_host && !is_async(call)) pending_stream_done(call); /* it holds the host */
    operations_write_memset(call, target.address, total_bytes(&target));
    copies_write(call, target, on_host && is_async(call), 0, 0);
}

/* A row's length and a layer's height of 0 stand for the extent's. */
static Span box(const CUmemcpy3DOperand *side, CUextent3D extent, bool written) {
    uint64_t pitch = side->op.ptr.rowLength ? side->op.ptr.rowLength : extent.width;
    uint64_t height = side->op.ptr.layerHeight ? side->op.ptr.layerHeight : extent.height;
    return (Span){side->op.ptr.ptr, extent.width, extent.height, pitch, extent.depth, pitch * height, written};
}

static void write_boxes(const Call *call, const CUDA_MEMCPY3D_BATCH_OP *copies, size_t count) {
    for (const CUDA_MEMCPY3D_BATCH_OP *copy = copies; copy < copies + count; copy++) {
        /* Beside a CUDA array, the extent counts that array's elements. */
        if (copy->src.type == CU_MEMCPY_OPERAND_TYPE_POINTER && copy->dst.type == CU_MEMCPY_OPERAND_TYPE_POINTER) {
            write_copy(call, box(&copy->src, copy->extent, false), box(&copy->dst, copy->extent, true));
        } else {
            operations_write_copy(call, 0, 0, copy->extent.width);
            unseen_write(call, UNSEEN_UNREAD_CALL);
        }
    }
}

void copies_on_exit(const Call *call) {
    const Function *function = call->function;
    const void *first = (const void *)call_argument(call, FIRST_ARGUMENT);
    const CUDA_MEMCPY2D *flat = first;
    const CUDA_MEMCPY3D *deep = first;
    const CUDA_MEMCPY3D_PEER *peer = first;
    const cuMemcpyBatchAsync_v2_params *batch = call->parameters; /* the first versions begin alike */
    const cuMemcpy3DBatchAsync_v2_params *boxes = call->parameters;
    const cuMemsetD2D32_v2_params *fill = call->parameters; /* the value's width moves no other field */
    uint64_t from = call_argument(call, function->source), to = call_argument(call, function->destination);
    uint64_t size = call_argument(call, function->size);
    switch (function->role) {
    case ROLE_COPY:
    case ROLE_COPY_ARRAY: return write_copy(call, line(from, size, false), line(to, size, true));
    case ROLE_COPY_2D:
        return write_copy(
            call, (Span){call->record.source, flat->WidthInBytes, flat->Height, flat->srcPitch, 1, 0, false},
            (Span){call->record.destination, flat->WidthInBytes, flat->Height, flat->dstPitch, 1, 0, true});
    case ROLE_COPY_3D: return write_copy(call, SIDE_3D(deep, src, false), SIDE_3D(deep, dst, true));
    case ROLE_COPY_3D_PEER: return write_copy(call, SIDE_3D(peer, src, false), SIDE_3D(peer, dst, true));
    case ROLE_COPY_BOX: return write_boxes(call, first, 1);
    case ROLE_COPY_BOXES: return write_boxes(call, boxes->opList, boxes->numOps);
    case ROLE_COPY_BATCH:
        for (size_t i = 0; i < batch->count; i++)
            write_copy(call, line(batch->srcs[i], batch->sizes[i], false), line(batch->dsts[i], batch->sizes[i], true));
        return;
    case ROLE_MEMSET: return write_memset(call, line(to, size * function->element_bytes, true));
    default:
        return write_memset(call, (Span){to, size * function->element_bytes, fill->Height, fill->dstPitch, 1, 0, true});
    }
}
