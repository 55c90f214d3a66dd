/* What the Sanitizer API calls before each load and store of a patched kernel. `make patches` compiles it.
 *
 * It keeps to C, because the tests' stand-in for the GPU includes it. Each function returns 0 for success.
 */
#include "access_map.h"

#ifdef __CUDACC__
#define PATCH extern "C" __device__ __noinline__ int
#define STEP static __device__ __forceinline__
#endif

#define FRESH(type, place) (*(volatile type *)&(place))

enum { FLAG_READ = 1, FLAG_WRITE = 2, FLAG_PREFETCH = 8, FLAG_ATOMIC_WRITE = 256, BULK_UNIT_BYTES = 16 };
enum { MOST_PROBES = 256, NO_PAGE = MOST_PAGES };

STEP uint32_t tag_of(void *data) { return (uint32_t)((uint64_t)data % MOST_TAGS); }

STEP AccessMap *armed_map(void *data) {
    AccessMap *map = (AccessMap *)((char *)data - tag_of(data));
    return map && map->header.armed ? map : 0;
}

STEP uint32_t scatter(Word key, int bits) { return (uint32_t)(key * 0x9e3779b97f4a7c15ULL >> (64 - bits)); }

STEP uint32_t page_number(AccessMap *map, Word key) {
    for (uint32_t probes = 0; probes < MOST_PROBES;) {
        Slot *slot = &map->slots[(scatter(key, SLOT_BITS) + probes) % (1 << SLOT_BITS)];
        Word owner = FRESH(Word, slot->key);
        if (!owner && !(owner = atomicCAS(&slot->key, (Word)0, key))) {
            uint32_t number = atomicAdd(&map->header.page_count, 1u);
            if (number < MOST_PAGES) map->pages[number].key = key;
            atomicExch(&slot->page, number + 1);
            owner = key;
        }
        uint32_t page = FRESH(uint32_t, slot->page);
        if (owner != key) probes++;
        else if (page) return page - 1;
    }
    return NO_PAGE;
}

STEP void mark(void *data, uint64_t address, uint64_t bytes, uint32_t mode) {
    AccessMap *map = armed_map(data);
    if (!map || address < PAGE_BYTES) return;
    for (uint64_t end = address + bytes, count; address < end; address += count) {
        uint32_t offset = (uint32_t)(address % PAGE_BYTES), bit = offset % 64;
        uint32_t number = page_number(map, PAGE_KEY(tag_of(data), mode, address));
        count = end - address < 64 - bit ? end - address : 64 - bit;
        /* Nearly every mark is there already, and a load is much cheaper than an atomic. */
        if (number < MOST_BITMAPS) {
            Word *word = &map->bitmaps[number][offset / 64], bits = ~(Word)0 >> (64 - count) << bit;
            if ((*word & bits) != bits) atomicOr(word, bits);
        } else if (number < MOST_PAGES) {
            Page *page = &map->pages[number];
            if (page->bytes_from_first < PAGE_BYTES - offset) atomicMax(&page->bytes_from_first, PAGE_BYTES - offset);
            if (page->end < offset + count) atomicMax(&page->end, offset + (uint32_t)count);
        } else {
            map->header.overflowed = 1;
        }
    }
}

STEP void mark_tensor(void *data, const Word *description, uint32_t mode) {
    AccessMap *map = armed_map(data);
    if (!map) return;
    Word key = 2 * tag_of(data) + mode;
    for (int i = 0; i < TENSOR_WORDS; i++) key = ((key ^ key >> 29) + description[i]) * 0x9e3779b97f4a7c15ULL | 1;
    for (uint32_t probes = 0; probes < MOST_PROBES; probes++) {
        Tensor *tensor = &map->tensors[(scatter(key, 32) + probes) % MOST_TENSORS];
        Word owner = FRESH(Word, tensor->key);
        if (!owner && !(owner = atomicCAS(&tensor->key, (Word)0, key))) {
            tensor->tag = tag_of(data), tensor->mode = mode;
            for (int i = 0; i < TENSOR_WORDS; i++) tensor->description[i] = description[i];
            atomicAdd(&map->header.tensor_count, 1u);
            return;
        }
        if (owner == key) return;
    }
    map->header.overflowed = 1;
}

PATCH overlapcheck_access(void *data, uint64_t pc, void *address, uint32_t bytes, uint32_t flags, const void *value) {
    if (!data || flags & FLAG_PREFETCH) return 0;
    uint32_t is_atomic = flags & FLAG_ATOMIC_WRITE || (flags & FLAG_READ && flags & FLAG_WRITE);
    uint32_t mode = is_atomic ? MODE_ATOMIC : flags & FLAG_WRITE ? MODE_WRITE : MODE_READ;
    if (mode == MODE_READ && value) {
        /* A compiler may widen a load over a structure's padding. The mask holds the bytes that are used. */
        uint32_t used = *(const uint32_t *)value;
        while (bytes > 1 && used && !(used >> (bytes - 1) & 1)) bytes--;
    }
    mark(data, (uint64_t)address, bytes, mode);
    return 0;
}

/* Older versions of the API do not say how many of the bytes are zeros instead of being read. */
PATCH overlapcheck_async_load(void *data, uint64_t pc, void *source, uint32_t target, uint32_t bytes) {
    if (data) mark(data, (uint64_t)source, bytes, MODE_READ);
    return 0;
}

PATCH overlapcheck_filled_load(void *data, uint64_t pc, void *source, uint32_t target, uint32_t bytes, uint32_t zeros) {
    if (data && zeros < bytes) mark(data, (uint64_t)source, bytes - zeros, MODE_READ);
    return 0;
}

PATCH overlapcheck_bulk_load(void *data, uint64_t pc, uint64_t source, uint32_t target, uint32_t barrier,
                             uint32_t units) {
    mark(data, source, BULK_UNIT_BYTES * (units & 0xffff), MODE_READ);
    return 0;
}

PATCH overlapcheck_bulk_store(void *data, uint64_t pc, uint64_t target, uint32_t source, uint32_t units) {
    mark(data, target, BULK_UNIT_BYTES * (units & 0xffff), MODE_WRITE);
    return 0;
}

PATCH overlapcheck_bulk_reduction(void *data, uint64_t pc, uint64_t target, uint32_t source, uint32_t units) {
    mark(data, target, BULK_UNIT_BYTES * (units & 0xffff), MODE_ATOMIC);
    return 0;
}

PATCH overlapcheck_tma_load(void *data, uint64_t pc, uint64_t tensor_map) {
    mark_tensor(data, (const Word *)tensor_map, MODE_READ);
    return 0;
}

PATCH overlapcheck_tma_store(void *data, uint64_t pc, uint64_t tensor_map) {
    mark_tensor(data, (const Word *)tensor_map, MODE_WRITE);
    return 0;
}

PATCH overlapcheck_barrier(void *data, uint64_t pc) {
    AccessMap *map = armed_map(data);
    if (map && !map->header.used_barrier) map->header.used_barrier = 1;
    return 0;
}
