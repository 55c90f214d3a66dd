/* A footprint is all the memory that one launch touched, as a short list of ranges. */
#pragma once
#include "races/access_map.h"
#include "record/functions.h"

typedef struct {
    uint64_t address, bytes, rows, pitch; /* `bytes` is of one row */
    uint64_t block, block_end;            /* both 0 outside any known block */
    uint32_t tag;                         /* which node of a graph */
    uint8_t mode;
    bool bound; /* not every byte of it was touched. Exact ranges inside it are samples */
} Range;

typedef struct {
    Range *ranges;
    size_t count, capacity;
    bool failed; /* memory ran out */
} Footprint;

static inline uint64_t range_end(const Range *range) {
    return range->address + (range->rows - 1) * range->pitch + range->bytes;
}

void footprint_append(Footprint *footprint, Range range);
/* Adds the bytes that these pages of an access map mark, sorted by tag, mode and address. `bitmaps` is by page. */
void footprint_add_pages(Footprint *footprint, const Page *pages, size_t count, const Word *bitmaps);
/* Records the footprint as the call's accesses. `stacks`, by tag, is null except for a graph. */
void footprint_write(const Footprint *footprint, const Call *call, const uint64_t *stacks);
bool footprint_reaches_host(const Footprint *footprint);
void footprint_free(Footprint *footprint);
