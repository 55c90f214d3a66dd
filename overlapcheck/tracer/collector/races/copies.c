#include "races/copies.h"

#include <unistd.h>

#include "base/spool.h"
#include "races/blocks.h"
#include "races/host_uses.h"
#include "races/pending.h"

#define SIDE_3D(copy, side, is_written)                                                                                \
    (Span) {                                                                                                           \
        FIRST_BYTE(copy, side, copy->side##Z * copy->side##Height + copy->side##Y), copy->WidthInBytes, copy->Height,  \
            copy->side##Pitch, copy->Depth, copy->side##Pitch * copy->side##Height, is_written                         \
    }

void copies_read_3d(const CUDA_MEMCPY3D *copy, Span sides[2]) {
    sides[0] = SIDE_3D(copy, src, false), sides[1] = SIDE_3D(copy, dst, true);
}

static Span line(uint64_t address, uint64_t bytes, bool written) { return (Span){address, bytes, 1, 0, 1, 0, written}; }

/* Only pages that hold nothing else: a system call on a neighbour's bytes would fail. */
static void guard(const Call *call, const Span *span, const Holders *holders) {
    const Block *outer = &holders->outer, *inner = &holders->inner;
    uint64_t page_bytes = (uint64_t)getpagesize(), end = span->address + span->bytes;
    uint64_t first_page = (span->address + page_bytes - 1) & -page_bytes, end_page = end & -page_bytes;
    bool rest_unused = inner->address == outer->address && end >= inner->address + inner->bytes;
    if (rest_unused && end_page < end && end_page + page_bytes <= outer->address + outer->room) end_page += page_bytes;
    if (outer->read_only || end > outer->address + outer->room) return;
    bool watchable = outer->watchable && first_page == span->address && end_page >= end;
    Guard pages = {first_page, end_page, span->address, end, span->written, watchable, call->record.correlation};
    if (first_page < end_page) pending_add(call, pages);
    else if (span->written) pending_stream_done(call); /* a small download can be a flag that the host polls */
}

void copies_write(const Call *call, Span span, bool asynchronous) {
    Holders holders;
    /* Pageable memory is left out: the driver is done with it when the call returns. */
    if (!span.bytes || !span.rows || !blocks_find(span.address, &holders)) return;
    if (span.slices > 1 && span.slice_pitch == span.pitch * span.rows) span.rows *= span.slices, span.slices = 1;
    if (span.pitch == span.bytes) span.bytes *= span.rows, span.rows = 1;
    for (uint64_t slice = 0; slice < span.slices; slice++) {
        AccessRecord record = {
            .time_ns = call->record.start_ns,
            .address = span.address + slice * span.slice_pitch,
            .bytes = span.bytes,
            .rows = span.rows,
            .pitch = span.pitch,
            .tid = call->record.tid,
            .correlation = call->record.correlation,
            .written = span.written,
        };
        SPOOL(record);
    }
    if (!is_on_host(&holders.outer)) return;
    host_uses_end(span.address, span.bytes);
    if (asynchronous && span.rows == 1 && span.slices == 1) guard(call, &span, &holders);
}

static void write_batch(const Call *call) {
    const cuMemcpyBatchAsync_v2_params *batch = call->parameters; /* the first version begins alike */
    for (size_t i = 0; i < batch->count; i++) {
        copies_write(call, line(batch->srcs[i], batch->sizes[i], false), true);
        copies_write(call, line(batch->dsts[i], batch->sizes[i], true), true);
    }
}

static bool is_device_memory(uint64_t address) {
    Holders holders;
    return blocks_find(address, &holders) && !is_on_host(&holders.outer) && holders.outer.kind != BLOCK_MANAGED;
}

void copies_on_exit(const Call *call) {
    const Function *function = call->function;
    const CUDA_MEMCPY2D *flat = (const void *)call_argument(call, FIRST_ARGUMENT);
    const CUDA_MEMCPY3D_PEER *peer = (const void *)flat;
    const cuMemsetD2D32_v2_params *fill = call->parameters; /* the value's width moves no other field */
    uint64_t to = call_argument(call, function->destination), size = call_argument(call, function->size);
    Span sides[2] = {{0}};
    switch (function->role) {
    case ROLE_COPY:
    case ROLE_COPY_ARRAY:
        sides[0] = line(call_argument(call, function->source), size, false), sides[1] = line(to, size, true);
        break;
    case ROLE_COPY_2D:
        sides[0] = (Span){call->record.source, flat->WidthInBytes, flat->Height, flat->srcPitch, 1, 0, false};
        sides[1] = (Span){call->record.destination, flat->WidthInBytes, flat->Height, flat->dstPitch, 1, 0, true};
        break;
    case ROLE_COPY_3D: copies_read_3d((const void *)flat, sides); break;
    case ROLE_COPY_3D_PEER: sides[0] = SIDE_3D(peer, src, false), sides[1] = SIDE_3D(peer, dst, true); break;
    case ROLE_COPY_BATCH: return write_batch(call);
    case ROLE_MEMSET: return copies_write(call, line(to, size * function->element_bytes, true), false);
    default:
        sides[1] = (Span){to, size * function->element_bytes, fill->Height, fill->dstPitch, 1, 0, true};
        return copies_write(call, sides[1], false);
    }
    Holders holders;
    bool from_device = is_device_memory(sides[0].address), to_device = is_device_memory(sides[1].address);
    bool to_pageable = sides[1].address && !blocks_find(sides[1].address, &holders);
    /* These hold the host until the stream has reached them, whatever the call's name says. */
    bool holds_host = !strstr(function->name, "Async") ? !(from_device && to_device) : from_device && to_pageable;
    if (holds_host) pending_stream_done(call);
    for (int side = 0; side < 2; side++) copies_write(call, sides[side], !holds_host && from_device != to_device);
}
