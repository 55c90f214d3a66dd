#include "races/blocks.h"

#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/spool.h"
#include "races/host_uses.h"
#include "races/pending.h"
#include "stacks/stacks.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *driver_blocks, *pool_blocks;
static _Atomic uint64_t lowest = UINT64_MAX, highest, last_id;

static __thread uint64_t asked_bytes;
static __thread struct {
    Block *blocks;
    size_t count;
} being_freed;

/* Blocks in one tree never overlap, so a search for a range finds one that overlaps it. */
static int compare(const void *left, const void *right) {
    const Block *a = left, *b = right;
    return a->address + a->bytes <= b->address ? -1 : a->address >= b->address + b->bytes;
}

static Block *find(void **tree, uint64_t address, uint64_t bytes) {
    Block **node = tfind(&(Block){.address = address, .bytes = bytes}, tree, compare);
    return node ? *node : NULL;
}

static bool take(void **tree, uint64_t address, uint64_t bytes, Block *taken) {
    Block *block = find(tree, address, bytes);
    if (!block) return false;
    *taken = *block;
    tdelete(block, tree, compare);
    free(block);
    return true;
}

static void write_edge(const Block *block, bool ends, uint64_t time_ns, uint64_t stack, uint32_t stream) {
    BlockRecord record = {block->id, block->address,       block->bytes,         time_ns, stack, spool_thread(),
                          stream,    (uint8_t)block->kind, (uint8_t)block->pool, ends,    {0}};
    if (block->id) SPOOL(record);
}

static void end_all(void **tree, uint64_t address, uint64_t bytes, uint64_t time_ns) {
    for (Block old; take(tree, address, bytes, &old);) write_edge(&old, true, time_ns, 0, old.stream);
}

static void add(void **tree, const Block *block, uint64_t time_ns, uint64_t stack) {
    end_all(tree, block->address, block->bytes, time_ns);
    Block *kept = malloc(sizeof *kept);
    if (kept) *kept = *block;
    if (!kept || !tsearch(kept, tree, compare)) return free(kept), spool_note("dropped", NULL, 1);
    if (block->address < lowest) lowest = block->address;
    if (block->address + block->bytes > highest) highest = block->address + block->bytes;
    write_edge(block, false, time_ns, stack, block->stream);
}

bool blocks_find(uint64_t address, Holders *found) {
    if (address < lowest || address >= highest) return false;
    pthread_mutex_lock(&lock);
    const Block *outer = find(&driver_blocks, address, 1), *inner = outer ? find(&pool_blocks, address, 1) : NULL;
    if (outer) *found = (Holders){*outer, inner ? *inner : *outer};
    pthread_mutex_unlock(&lock);
    return outer;
}

static uint64_t within(const Call *call) { return call->record.start_ns / 2 + call->record.end_ns / 2; }

/* The driver packs small pinned allocations into one page, and a guard needs the page to itself. */
void blocks_before_alloc(Call *call) {
    const Function *function = call->function;
    asked_bytes = call_argument(call, function->size);
    uint64_t page_bytes = (uint64_t)getpagesize(), rounded = (asked_bytes + page_bytes - 1) & -page_bytes;
    if (function->block == BLOCK_PINNED && rounded) memcpy((char *)call->parameters + function->size - 1, &rounded, 8);
}

void blocks_after_alloc(const Call *call) {
    const Function *function = call->function;
    const cuMemAllocPitch_v2_params *pitched = call->parameters;
    const cuMemHostRegister_v2_params *registered = call->parameters;
    uint64_t to = call_argument(call, function->address);
    Block block = {
        .address = function->block == BLOCK_REGISTERED || function->block == BLOCK_MAPPED ? to : *(const uint64_t *)to,
        .bytes = function->role == ROLE_ALLOC_PITCH ? *pitched->pPitch * pitched->Height : asked_bytes,
        .room = call_argument(call, function->size),
        .id = ++last_id,
        .context = call->context,
        .stream = call->record.stream,
        .kind = function->block,
        .read_only = function->block == BLOCK_REGISTERED && registered->Flags & CU_MEMHOSTREGISTER_READ_ONLY,
    };
    if (!block.bytes) return;
    block.watchable = function->block == BLOCK_PINNED && host_uses_can_watch(block.address);
    pthread_mutex_lock(&lock);
    add(&driver_blocks, &block, within(call), call->record.stack);
    pthread_mutex_unlock(&lock);
}

/* On entry, because another thread can be given the address before this call returns. */
void blocks_before_free(const Call *call) {
    const Function *function = call->function;
    uint64_t address = call_argument(call, function->address),
             bytes = function->size ? call_argument(call, function->size) : 1;
    Block block, *longer;
    pthread_mutex_lock(&lock);
    while (bytes && (longer = realloc(being_freed.blocks, (being_freed.count + 1) * sizeof block))) {
        being_freed.blocks = longer;
        if (!take(&driver_blocks, address, bytes, &block)) break;
        longer[being_freed.count++] = block;
    }
    pthread_mutex_unlock(&lock);
    for (size_t i = 0; i < being_freed.count; i++)
        if (is_on_host(&being_freed.blocks[i]))
            pending_range_done(being_freed.blocks[i].address, being_freed.blocks[i].room);
}

void blocks_after_free(const Call *call) {
    pthread_mutex_lock(&lock);
    for (const Block *block = being_freed.blocks; being_freed.count; being_freed.count--, block++) {
        if (call->record.result != CUDA_SUCCESS) {
            Block *kept = malloc(sizeof *kept);
            if (kept) *kept = *block, tsearch(kept, &driver_blocks, compare);
            continue;
        }
        if (!find(&driver_blocks, block->address, block->bytes))
            end_all(&pool_blocks, block->address, block->bytes, within(call));
        write_edge(block, true, within(call), call->record.stack, call->record.stream);
    }
    pthread_mutex_unlock(&lock);
    free(being_freed.blocks), being_freed.blocks = NULL;
}

bool blocks_is_other_device_memory(uint64_t address) {
    CUdeviceptr start;
    size_t bytes;
    return address && driver.cuMemGetAddressRange_v2 && !driver.cuMemGetAddressRange_v2(&start, &bytes, address);
}

static CUcontext dying_context;
static void *survivors;

static void keep_unless_dying(void *node) {
    Block *block = node;
    if (block->context != dying_context || block->kind == BLOCK_MAPPED) tsearch(block, &survivors, compare);
    else free(block);
}

void blocks_forget_context(CUcontext context) {
    void **trees[] = {&driver_blocks, &pool_blocks};
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < COUNT(trees); i++) {
        dying_context = context, survivors = NULL;
        tdestroy(*trees[i], keep_unless_dying);
        *trees[i] = survivors;
    }
    pthread_mutex_unlock(&lock);
}

void blocks_hand_out(BlockPool pool, uint64_t address, uint64_t bytes, uint32_t stream, bool in_trace) {
    uint64_t stack = in_trace ? stacks_read() : 0;
    pthread_mutex_lock(&lock);
    Block *outer = find(&driver_blocks, address, 1);
    if (outer && bytes) {
        outer->holds_pool = true;
        Block block = {.address = address,
                       .bytes = bytes,
                       .room = bytes,
                       .id = in_trace ? ++last_id : 0,
                       .context = outer->context,
                       .stream = stream,
                       .kind = outer->kind,
                       .pool = pool};
        add(&pool_blocks, &block, now_ns(), stack);
    }
    pthread_mutex_unlock(&lock);
}

bool blocks_take_back(uint64_t address, Block *block) {
    pthread_mutex_lock(&lock);
    bool found = take(&pool_blocks, address, 1, block);
    pthread_mutex_unlock(&lock);
    return found;
}

void blocks_write_end(const Block *block, uint64_t stack) { write_edge(block, true, now_ns(), stack, block->stream); }
