/* Where patched kernels mark the bytes that they touch. patches.cu writes it on the GPU, and observer.c reads it.
 *
 * Memory is cut into pages. A hash table gives a page its number on first touch, separately for each mode of access and
 * each node of a graph. The first pages get a bit for each byte. The others keep only their first and last byte.
 */
#pragma once
#include <stdint.h>

enum { MODE_READ, MODE_WRITE, MODE_ATOMIC };

enum {
    PAGE_SHIFT = 14,
    PAGE_BYTES = 1 << PAGE_SHIFT,
    BITMAP_WORDS = PAGE_BYTES / 64,
    MOST_BITMAPS = 1 << 16, /* 1 GiB of touched memory, for 128 MiB of bits */
    MOST_PAGES = 1 << 20,   /* 16 GiB */
    SLOT_BITS = 21,
    MOST_TENSORS = 1 << 12,
    TENSOR_WORDS = 8,    /* the half of a tensor map that describes the tensor */
    MOST_TAGS = 1 << 16, /* the map is aligned to this, and a kernel is given its address plus a tag */
};

/* Sorting by key sorts by tag, mode and address. No key is 0, because nothing is mapped in page 0. */
#define PAGE_KEY(tag, mode, address)                                                                                   \
    ((uint64_t)(tag) << 45 | (uint64_t)(mode) << 43 | (address) << 7 >> (7 + PAGE_SHIFT))
#define KEY_TAG(key) ((uint32_t)((key) >> 45))
#define KEY_MODE(key) ((uint8_t)((key) >> 43 & 3))
#define KEY_ADDRESS(key) ((key) << 21 >> 21 << PAGE_SHIFT)

typedef unsigned long long Word; /* what CUDA's 64-bit atomics take */

typedef struct {
    Word key;
    uint32_t page; /* 1 + its number; 0 while the thread that took the slot is still getting one */
    uint32_t unused;
} Slot;

typedef struct {
    Word key;
    uint32_t bytes_from_first, end; /* without a bitmap: from the first byte to the page's end; past the last byte */
} Page;

/* A tensor that the Tensor Memory Accelerator (TMA) loaded from or stored to. */
typedef struct {
    Word key;
    uint32_t tag, mode;
    Word description[TENSOR_WORDS];
} Tensor;

typedef struct {
    uint32_t armed; /* a graph's kernels can keep the map's address from an earlier launch */
    uint32_t page_count, tensor_count;
    uint32_t overflowed;
    uint32_t used_barrier; /* as every kernel does that loads through TMA */
    uint32_t unused[3];
} MapHeader;

typedef struct {
    MapHeader header;
    Slot slots[1 << SLOT_BITS];
    Tensor tensors[MOST_TENSORS];
    Page pages[MOST_PAGES];
    Word bitmaps[MOST_BITMAPS][BITMAP_WORDS];
} AccessMap;
