#include "races/footprints.h"

#include <stdlib.h>

#include "base/spool.h"
#include "races/blocks.h"

/* In one block and mode. A gather of more pieces than this keeps samples of them, and their bound. */
enum { MOST_RANGES = 512 };

/* Turns touched stretches, given in rising order, into ranges. */
typedef struct {
    Footprint *footprint;
    Range run;                    /* the stretch that is growing, in its block */
    size_t first;                 /* the first range of this block, tag and mode */
    uint64_t start, end;          /* of all its stretches */
    uint64_t stretches, sampling; /* every `sampling`-th stretch is kept */
    bool has_gaps;                /* some stretch was not touched throughout */
} Builder;

void footprint_append(Footprint *footprint, Range range) {
    if (footprint->count == footprint->capacity) {
        Range *longer = realloc(footprint->ranges, (2 * footprint->capacity + 8) * sizeof range);
        if (!longer) return (void)(footprint->failed = true);
        footprint->ranges = longer, footprint->capacity = 2 * footprint->capacity + 8;
    }
    footprint->ranges[footprint->count++] = range;
}

void footprint_free(Footprint *footprint) {
    free(footprint->ranges);
    *footprint = (Footprint){0};
}

static bool extend_rows(Range *last, const Range *run) {
    if (last->bytes != run->bytes) return false;
    if (last->rows == 1) last->pitch = run->address - last->address;
    else if (run->address != last->address + last->rows * last->pitch) return false;
    last->rows++;
    return true;
}

static void end_run(Builder *builder) {
    Footprint *footprint = builder->footprint;
    if (builder->run.bytes && builder->stretches++ % builder->sampling == 0) {
        bool is_first = footprint->count == builder->first;
        if (is_first || !extend_rows(&footprint->ranges[footprint->count - 1], &builder->run))
            footprint_append(footprint, builder->run);
    }
    builder->run.bytes = 0;
    if (footprint->count - builder->first <= MOST_RANGES) return;
    Range *ranges = footprint->ranges + builder->first;
    for (size_t i = 0; i < MOST_RANGES / 2; i++) ranges[i] = ranges[2 * i];
    footprint->count = builder->first + MOST_RANGES / 2, builder->sampling *= 2, builder->has_gaps = true;
}

static void end_block(Builder *builder) {
    end_run(builder);
    Range bound = builder->run;
    bound.address = builder->start, bound.bytes = builder->end - builder->start, bound.bound = true;
    if (builder->has_gaps) footprint_append(builder->footprint, bound);
    *builder = (Builder){builder->footprint, .first = builder->footprint->count, .sampling = 1};
}

static bool continues_block(const Builder *builder, Word key, uint64_t address) {
    const Range *run = &builder->run;
    Holders holders;
    if (!builder->end || run->tag != KEY_TAG(key) || run->mode != KEY_MODE(key)) return false;
    return run->block ? address < run->block_end
                      : address - builder->end < PAGE_BYTES && !blocks_find(address, &holders);
}

static void begin_block(Builder *builder, Word key, uint64_t address) {
    Holders holders;
    end_block(builder);
    builder->run = (Range){.rows = 1, .tag = KEY_TAG(key), .mode = KEY_MODE(key)};
    builder->start = address;
    if (!blocks_find(address, &holders)) return;
    builder->run.block = holders.inner.address, builder->run.block_end = holders.inner.address + holders.inner.bytes;
}

/* Neighbouring tensors are touched in one stretch, which is cut where their blocks meet. */
static void add_stretch(Builder *builder, Word key, uint64_t start, uint64_t end, bool throughout) {
    Range *run = &builder->run;
    for (bool touched = true; start < end; start = builder->end, touched = throughout) {
        if (!continues_block(builder, key, start)) begin_block(builder, key, start);
        builder->end = run->block && run->block_end < end ? run->block_end : end;
        builder->has_gaps |= !throughout;
        if (!touched) continue;
        if (start != run->address + run->bytes) end_run(builder);
        if (!run->bytes) run->address = start;
        run->bytes += throughout ? builder->end - start : 1;
    }
}

/* The first byte from `offset` on that is marked, or that is not. PAGE_BYTES if there is none. */
static uint32_t next_byte(const Word *bitmap, uint32_t offset, bool marked) {
    if (offset == PAGE_BYTES) return PAGE_BYTES;
    Word skipped = marked ? 0 : ~(Word)0;
    uint32_t word = offset / 64;
    Word first = (bitmap[word] ^ skipped) >> offset % 64;
    if (first) return offset + (uint32_t)__builtin_ctzll(first);
    while (++word < BITMAP_WORDS && bitmap[word] == skipped) {}
    return word < BITMAP_WORDS ? 64 * word + (uint32_t)__builtin_ctzll(bitmap[word] ^ skipped) : PAGE_BYTES;
}

static uint32_t end_of_marks(const Word *bitmap) {
    uint32_t words = BITMAP_WORDS;
    while (words && !bitmap[words - 1]) words--;
    return words ? 64 * words - (uint32_t)__builtin_clzll(bitmap[words - 1]) : 0;
}

static int by_key(const void *left, const void *right) {
    Word a = (*(const Page *const *)left)->key, b = (*(const Page *const *)right)->key;
    return a < b ? -1 : a > b;
}

void footprint_add_pages(Footprint *footprint, const Page *pages, size_t count, const Word *bitmaps) {
    const Page **sorted = malloc((count + 1) * sizeof *sorted);
    if (!sorted) return (void)(footprint->failed = true);
    for (size_t i = 0; i < count; i++) sorted[i] = &pages[i];
    qsort(sorted, count, sizeof *sorted, by_key);
    Builder builder = {footprint, .first = footprint->count, .sampling = 1};
    for (size_t i = 0; i < count; i++) {
        const Page *page = sorted[i];
        const Word *bitmap = page - pages < MOST_BITMAPS ? bitmaps + (page - pages) * BITMAP_WORDS : NULL;
        uint64_t address = KEY_ADDRESS(page->key);
        uint32_t start = bitmap ? next_byte(bitmap, 0, true) : PAGE_BYTES - page->bytes_from_first, end;
        /* Chance decides which pages get a bitmap, and equal launches must give equal footprints. */
        if (count > MOST_BITMAPS) {
            add_stretch(&builder, page->key, address + start, address + (bitmap ? end_of_marks(bitmap) : page->end),
                        false);
            continue;
        }
        for (; start < PAGE_BYTES; start = next_byte(bitmap, end, true)) {
            end = next_byte(bitmap, start, false);
            add_stretch(&builder, page->key, address + start, address + end, true);
        }
    }
    end_block(&builder);
    free(sorted);
}

bool footprint_reaches_host(const Footprint *footprint) {
    Holders holders;
    for (const Range *range = footprint->ranges; range < footprint->ranges + footprint->count; range++)
        if (range->mode != MODE_READ && blocks_find(range->address, &holders) && is_on_host(&holders.outer))
            return true;
    return false;
}

void footprint_write(const Footprint *footprint, const Call *call, const uint64_t *stacks) {
    AccessRecord nothing = {.time_ns = call->record.start_ns,
                            .tid = call->record.tid,
                            .correlation = call->record.correlation,
                            .observed = true};
    if (!footprint->count) SPOOL(nothing);
    for (size_t i = 0; i < footprint->count; i++) {
        const Range *range = &footprint->ranges[i];
        AccessRecord record = nothing;
        record.address = range->address, record.bytes = range->bytes;
        record.rows = range->rows, record.pitch = range->pitch;
        record.written = range->mode != MODE_READ, record.atomic = range->mode == MODE_ATOMIC;
        /* The driver has buffers of its own, such as printf's, which streams share safely. */
        record.bound = range->bound || (!range->block && !blocks_is_other_device_memory(range->address));
        record.graph_node = range->tag, record.stack = stacks ? stacks[range->tag] : 0;
        SPOOL(record);
    }
}
