#include "races/copies.h"

#include <unistd.h>

#include "races/blocks.h"
#include "races/cover.h"
#include "races/functions.h"
#include "races/uses.h"
#include "base/spool.h"

#define START_OF(copy, side, row)                                                                          \
    (copy->side##MemoryType == CU_MEMORYTYPE_ARRAY                                                         \
         ? 0                                                                                               \
         : (copy->side##MemoryType == CU_MEMORYTYPE_HOST ? (uintptr_t)copy->side##Host : copy->side##Device) + \
               (row) * copy->side##Pitch + copy->side##XInBytes)
#define SIDE_3D(copy, side, is_written)                                                                    \
    (Span){START_OF(copy, side, copy->side##Z * copy->side##Height + copy->side##Y), copy->WidthInBytes,   \
           copy->Height, copy->side##Pitch, copy->Depth, copy->side##Pitch * copy->side##Height, is_written}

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
    if (first_page < end_page) cover_guard(call, pages);
    else if (span->written) cover_stream(call); /* a small download can be a flag that the host polls */
}

void copies_write(const Call *call, Span span, bool asynchronous) {
    Holders holders;
    /* Pageable memory is left out: the driver is done with it when the call returns. */
    if (!span.bytes || !span.rows || !blocks_find(span.address, &holders)) return;
    if (span.slices > 1 && span.slice_pitch == span.pitch * span.rows) span.rows *= span.slices, span.slices = 1;
    if (span.pitch == span.bytes) span.bytes *= span.rows, span.rows = 1;
    for (uint64_t slice = 0; slice < span.slices; slice++) {
        AccessRecord record = {
            .time_ns = call->record.start_ns, .address = span.address + slice * span.slice_pitch, .bytes = span.bytes,
            .rows = span.rows, .pitch = span.pitch, .tid = call->record.tid, .correlation = call->record.correlation,
            .written = span.written,
        };
        SPOOL(RECORD_ACCESS, record);
    }
    if (!is_on_host(&holders.outer)) return;
    uses_end(span.address, span.bytes);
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
    const Effect *effect = call->function->effect;
    const CUDA_MEMCPY2D *flat = (const void *)parameter_at(call, 1);
    const CUDA_MEMCPY3D_PEER *peer = (const void *)flat;
    const cuMemsetD2D32_v2_params *fill = call->parameters; /* the value's width moves no other field */
    uint64_t to = parameter_at(call, effect->to), size = parameter_at(call, effect->size);
    Span sides[2] = {{0}};
    switch (effect->deed) {
    case DOES_COPY:
        sides[0] = line(parameter_at(call, effect->from), size, false), sides[1] = line(to, size, true);
        break;
    case DOES_COPY_2D:
        sides[0] = (Span){call->record.source, flat->WidthInBytes, flat->Height, flat->srcPitch, 1, 0, false};
        sides[1] = (Span){call->record.destination, flat->WidthInBytes, flat->Height, flat->dstPitch, 1, 0, true};
        break;
    case DOES_COPY_3D: copies_read_3d((const void *)flat, sides); break;
    case DOES_COPY_3D_PEER: sides[0] = SIDE_3D(peer, src, false), sides[1] = SIDE_3D(peer, dst, true); break;
    case DOES_COPY_BATCH: return write_batch(call);
    case DOES_FILL: return copies_write(call, line(to, size * effect->element_bytes, true), false);
    default:
        sides[1] = (Span){to, size * effect->element_bytes, fill->Height, fill->dstPitch, 1, 0, true};
        return copies_write(call, sides[1], false);
    }
    Holders holders;
    bool from_device = is_device_memory(sides[0].address), to_device = is_device_memory(sides[1].address);
    bool to_pageable = sides[1].address && !blocks_find(sides[1].address, &holders);
    /* These hold the host until the stream has reached them, whatever the call's name says. */
    bool holds_host = !strstr(effect->name, "Async") ? !(from_device && to_device) : from_device && to_pageable;
    if (holds_host) cover_stream(call);
    for (int side = 0; side < 2; side++) copies_write(call, sides[side], !holds_host && from_device != to_device);
}
