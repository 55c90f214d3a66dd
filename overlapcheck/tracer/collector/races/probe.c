#include "races/probe.h"

#include <stdlib.h>

#include "base/spool.h"
#include "races/blocks.h"
#include "races/exclusive.h"

enum { SLOTS = 8 << 20, BLOCK_THREADS = 256, MOST_BLOCKS = 2048, MOST_PROBES = 64 };
typedef enum { REMEMBER, COMPARE, SEARCH, REPORT } Phase;

#define LONGEST_REGION (UINT64_C(2) << 30)
#define LONGEST_HOST_REGION (UINT64_C(64) << 20)

/* probe.ptx reads this from pinned memory. A unit is the `unit_words` 4-byte words that share one hash. */
typedef struct {
    uint64_t address;
    uint32_t words, unit_words, units, first_slot;
    uint32_t first_changed, first_run_last, last_changed, unused[3];
} Row;

typedef struct {
    CUcontext context;
    CUfunction kernel; /* null if it could not be set up */
    CUdeviceptr scratch;
    Row *rows;
} Probe;

static const char *kernel_path;
static Probe probes[MOST_PROBES], *current;
void probe_configure(const char *ptx_path) { kernel_path = strdup(ptx_path); }

void probe_forget_context(CUcontext context) {
    for (int i = 0; i < MOST_PROBES; i++)
        if (probes[i].context == context) probes[i].context = NULL;
}

static Probe *probe_of(CUcontext context) {
    Probe *unused = NULL;
    for (Probe *probe = probes; probe < probes + MOST_PROBES; probe++) {
        if (probe->context == context) return probe;
        if (!probe->context) unused = probe;
    }
    if (!unused) return NULL;
    *unused = (Probe){.context = context};
    return unused;
}

static bool load(Probe *probe) {
    static bool failed;
    CUmodule module;
    if (probe->kernel || failed) return probe->kernel;
    CUresult result = driver.cuMemAlloc_v2(&probe->scratch, 16 * MOST_REGIONS + 4 * SLOTS);
    if (!result) result = driver.cuMemHostAlloc((void **)&probe->rows, MOST_REGIONS * sizeof(Row), 0);
    if (!result) result = driver.cuModuleLoad(&module, kernel_path);
    if (!result) result = driver.cuModuleGetFunction(&probe->kernel, module, "overlapcheck_probe");
    if (result) failed = true, probe->kernel = NULL, spool_note("no_probe", NULL, result);
    return !result;
}

static bool is_mapped_here(uint64_t address) {
    CUdevice device = 0;
    unsigned long long access = 0;
    driver.cuCtxGetDevice(&device);
    CUmemLocation here = {CU_MEM_LOCATION_TYPE_DEVICE, device};
    return driver.cuMemGetAccess && !driver.cuMemGetAccess(&access, &here, address) && access;
}

/* How much of the region a kernel of this context can read. A fault there would end the program. */
static uint64_t readable_bytes(const Region *region, CUcontext context) {
    uint64_t wanted = region->bytes < LONGEST_REGION ? region->bytes : LONGEST_REGION, end = region->address;
    CUdeviceptr on_device = 0;
    for (Holders holders; end < region->address + wanted && blocks_find(end, &holders);) {
        const Block *block = &holders.outer;
        if (block->kind == BLOCK_MAPPED) {
            if (!is_mapped_here(end)) break;
        } else {
            bool private = block->kind == BLOCK_DEVICE || block->kind == BLOCK_STREAM_ORDERED;
            if ((private && block->context != context) || (is_on_host(block) && wanted > LONGEST_HOST_REGION)) break;
            if (driver.cuPointerGetAttribute(&on_device, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, end)) break;
            if (on_device != end) break;
        }
        end = block->address + block->bytes;
    }
    return end - region->address < wanted ? end - region->address : wanted;
}

/* Small regions get a hash for each word, and the large ones share the rest of the slots. */
static void share_slots(Row *rows, size_t count) {
    uint64_t most_units = SLOTS, total;
    do {
        total = 0;
        for (Row *row = rows; row < rows + count; row++) {
            row->unit_words = row->words ? (uint32_t)((row->words + most_units - 1) / most_units) : 1;
            row->units = (row->words + row->unit_words - 1) / row->unit_words;
            row->first_slot = (uint32_t)(4 * MOST_REGIONS + total), total += row->units;
        }
        most_units /= 2;
    } while (total > SLOTS);
}

static bool run(const Call *call, Phase phase, size_t count) {
    uint32_t most_units = 1, number = phase;
    for (size_t i = 0; i < count && phase != REPORT; i++)
        if (current->rows[i].units > most_units) most_units = current->rows[i].units;
    unsigned blocks = (most_units + BLOCK_THREADS - 1) / BLOCK_THREADS, limit = MOST_BLOCKS / (unsigned)count + 8;
    void *arguments[] = {&current->rows, &current->scratch, &number};
    return !driver.cuLaunchKernel(current->kernel, blocks < limit ? blocks : limit, (unsigned)count, 1, BLOCK_THREADS,
                                  1, 1, 0, call->stream, arguments, NULL);
}

bool probe_before(const Call *call, Region *regions, size_t count) {
    if (!exclusive_enter(call) || !(current = probe_of(call->context)) || !load(current)) return false;
    for (size_t i = 0; i < count; i++) {
        uint64_t bytes = readable_bytes(&regions[i], call->context), start = regions[i].address & ~UINT64_C(3);
        regions[i].compared = bytes, regions[i].change.partial = bytes < regions[i].bytes;
        current->rows[i] = (Row){start, .words = bytes ? (uint32_t)((regions[i].address + bytes - start + 3) / 4) : 0};
    }
    share_slots(current->rows, count);
    return run(call, REMEMBER, count);
}

/* A changed unit has only one byte that is sure to be written, so the sure run is rounded inwards. The exceptions are
 * the pointer's own byte and the end of the block. */
static void read_change(const Row *row, Region *region) {
    if (row->first_changed == UINT32_MAX) return;
    uint64_t unit = 4 * (uint64_t)row->unit_words, lead = region->address - row->address;
    uint64_t from = row->first_changed * unit, run_last = row->first_run_last * unit;
    uint64_t to = (row->last_changed + 1) * unit;
    Change *change = &region->change;
    bool to_the_end = run_last + unit - lead >= region->bytes;
    change->hull_from = (uint32_t)(from ? from - lead : 0);
    change->hull_to = (uint32_t)(to - lead < region->bytes ? to - lead : region->bytes);
    change->sure_from = (uint32_t)(from ? from + unit - 1 - lead : 0);
    change->sure_to = (uint32_t)(to_the_end ? region->bytes : run_last ? run_last + 1 - lead : 1);
    change->scattered = row->first_run_last != row->last_changed;
}

bool probe_after(const Call *call, Region *regions, size_t count) {
    if (!run(call, COMPARE, count) || !run(call, SEARCH, count) || !run(call, REPORT, count)) return false;
    if (!exclusive_await(call)) return false;
    for (size_t i = 0; i < count; i++) read_change(&current->rows[i], &regions[i]);
    return true;
}
