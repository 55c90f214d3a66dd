#include "races/observer.h"

#include <stdlib.h>

#include "base/spool.h"
#include "races/exclusive.h"
#include "races/modules.h"
#include "races/tensor_maps.h"

enum { MOST_CONTEXTS = 64, MOST_PAGEABLE_BYTES = 1 << 20 };

/* Everything here runs under `exclusive_enter`, so no kernel uses a map while it is cleared. */
typedef struct {
    CUcontext context;
    CUdeviceptr address; /* 0 if there was no room */
    CUstream stream;     /* its own, so that clearing and reading wait for nothing of the program's */
    uint32_t dirty_pages;
    Word *pinned_bitmaps; /* for the large footprints, which would be slow to read into pageable memory */
} Map;

static Map maps[MOST_CONTEXTS];
static __thread Map *armed;
static __thread uint32_t kernels_armed, kernels_missed;

static Map *map_of(CUcontext context) {
    Map *unused = NULL;
    for (Map *map = maps; map < maps + MOST_CONTEXTS; map++) {
        if (map->context == context) return map;
        if (!map->context && !unused) unused = map;
    }
    if (!unused) return NULL;
    CUdeviceptr start = 0;
    *unused = (Map){context, .dirty_pages = MOST_PAGES};
    if (!driver.cuStreamCreate(&unused->stream, CU_STREAM_NON_BLOCKING) &&
        !driver.cuMemAlloc_v2(&start, sizeof(AccessMap) + MOST_TAGS))
        unused->address = (start + MOST_TAGS - 1) / MOST_TAGS * MOST_TAGS;
    return unused;
}

void observer_forget_context(CUcontext context) {
    for (int i = 0; i < MOST_CONTEXTS; i++)
        if (maps[i].context == context) maps[i].context = NULL;
}

static size_t bitmap_bytes(uint32_t pages) {
    return (size_t)(pages < MOST_BITMAPS ? pages : MOST_BITMAPS) * BITMAP_WORDS * sizeof(Word);
}

static bool fill(const Map *map, size_t offset, size_t bytes, unsigned value) {
    return !bytes || !driver.cuMemsetD32Async(map->address + offset, value, bytes / 4, map->stream);
}

static bool fetch(const Map *map, void *into, size_t offset, size_t bytes) {
    return into && (!bytes || (!driver.cuMemcpyDtoHAsync_v2(into, map->address + offset, bytes, map->stream) &&
                               !driver.cuStreamSynchronize(map->stream)));
}

bool observer_begin(const Call *call) {
    Map *map = map_of(call->context);
    bool cleared = map && map->address &&
                   fill(map, 0, offsetof(AccessMap, pages) + map->dirty_pages * sizeof(Page), 0) &&
                   fill(map, offsetof(AccessMap, bitmaps), bitmap_bytes(map->dirty_pages), 0);
    if (!cleared || !fill(map, offsetof(MapHeader, armed), 4, 1) || driver.cuStreamSynchronize(map->stream))
        return false;
    map->dirty_pages = MOST_PAGES;
    armed = map, kernels_armed = kernels_missed = 0;
    return true;
}

void observer_on_kernel(const SanitizerLaunch *kernel, uint32_t tag) {
    bool patched = modules_is_patched(kernel->module),
         observed = patched && armed && tag < MOST_TAGS && kernel->context == armed->context;
    const void *data = observed ? (const void *)(armed->address + tag) : NULL;
    int result =
        !patched ? 0 : sanitizer.SetLaunchCallbackData(kernel->handle, kernel->function, kernel->stream_handle, data);
    if (result) observed = false;
    kernels_armed += observed, kernels_missed += !observed;
}

static Unseen read_tensors(const Map *map, Footprint *footprint) {
    Tensor *tensors = malloc(MOST_TENSORS * sizeof *tensors);
    bool read = fetch(map, tensors, offsetof(AccessMap, tensors), MOST_TENSORS * sizeof *tensors), whole = read;
    for (int i = 0; read && i < MOST_TENSORS; i++)
        if (tensors[i].key) whole &= tensor_maps_add(footprint, &tensors[i]);
    free(tensors);
    return whole ? UNSEEN_NOTHING : UNSEEN_TMA;
}

static Unseen read_map(Map *map, Footprint *footprint) {
    MapHeader header;
    if (!fetch(map, &header, 0, sizeof header)) return UNSEEN_NOT_ALONE;
    uint32_t count = map->dirty_pages = header.page_count < MOST_PAGES ? header.page_count : MOST_PAGES;
    Page *pages = malloc(count * sizeof *pages + 1);
    bool is_large = bitmap_bytes(count) > MOST_PAGEABLE_BYTES;
    if (is_large && !map->pinned_bitmaps &&
        driver.cuMemHostAlloc((void **)&map->pinned_bitmaps, bitmap_bytes(MOST_BITMAPS), 0))
        map->pinned_bitmaps = NULL;
    Word *bitmaps = is_large && map->pinned_bitmaps ? map->pinned_bitmaps : malloc(bitmap_bytes(count) + 1);
    if (fetch(map, pages, offsetof(AccessMap, pages), count * sizeof *pages) &&
        fetch(map, bitmaps, offsetof(AccessMap, bitmaps), bitmap_bytes(count)))
        footprint_add_pages(footprint, pages, count, bitmaps);
    else footprint->failed = true;
    free(pages);
    if (bitmaps != map->pinned_bitmaps) free(bitmaps);
    Unseen unseen = header.tensor_count   ? read_tensors(map, footprint)
                    : header.used_barrier ? UNSEEN_TMA
                                          : UNSEEN_NOTHING;
    return header.overflowed || footprint->failed ? UNSEEN_TOO_LARGE : unseen;
}

Unseen observer_end(const Call *call, bool executed, Footprint *footprint) {
    Map *map = armed;
    armed = NULL;
    bool ended = executed && exclusive_await(call);
    Unseen unseen = ended ? read_map(map, footprint) : UNSEEN_NOT_ALONE;
    if (call->function->role == ROLE_LAUNCH_GRAPH || !ended)
        fill(map, offsetof(MapHeader, armed), 4, 0), driver.cuStreamSynchronize(map->stream);
    return ended && (kernels_missed || !kernels_armed) ? UNSEEN_NOT_PATCHED : unseen;
}
