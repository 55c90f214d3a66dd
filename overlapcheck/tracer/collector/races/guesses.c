/* Comparing memory stops the GPU, so what it shows is kept, as a memo, for launches of the same shape: the same
 * kernel, grid, and pointers with the same room behind them. It is trusted for the same scalar arguments after two
 * comparisons, and for any scalars once those have made no difference.
 */
#include "races/guesses.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>

#include "base/spool.h"
#include "races/blocks.h"
#include "races/exclusive.h"
#include "races/pending.h"
#include "races/probe.h"

enum { SAME_SCALARS_TRIALS = 2, WHOLE_BLOCK_TRIALS = 4, ANY_TRIALS = 64 };
enum { SMALLEST_POOL_BLOCK = 512, MOST_KEPT = 4 << 20 };

typedef struct {
    uint64_t key, uses;
    uint32_t trials;
    bool moves;   /* a write lay far from its pointer, so a scalar may be an offset */
    bool in_part; /* a write left most of its block alone */
    struct {
        Change change;
        bool compared;
    } pointers[];
} Memo;

typedef struct {
    Pointers pointers;
    Region *regions;
    uint32_t *region_of;
    size_t region_count;
    uint64_t shape;
    bool probing, reaches_host;
} Launch;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *memos;
static size_t kept_pointers;
static __thread Launch launch;

static int by_key(const void *left, const void *right) {
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return a < b ? -1 : a > b;
}

static Memo *memo_for(uint64_t key, bool create) {
    Memo **node = tfind(&key, &memos, by_key), *memo;
    if (node || !create) return node ? *node : NULL;
    if (!(memo = calloc(1, sizeof *memo + launch.pointers.count * sizeof *memo->pointers))) return NULL;
    memo->key = key, kept_pointers += launch.pointers.count;
    return tsearch(memo, &memos, by_key) ? memo : (free(memo), NULL);
}

static uint64_t exact_key(void) { return hash_step(launch.shape, launch.pointers.scalars + 1); }

static int by_pointer(const void *left, const void *right) {
    uint32_t i = *(const uint32_t *)left, j = *(const uint32_t *)right;
    int order = by_key(&launch.pointers.items[i].pointer, &launch.pointers.items[j].pointer);
    return order ? order : i < j ? -1 : 1;
}

static void place_in_block(ArgumentRecord *pointer, bool in_graph) {
    Holders holders;
    if (!blocks_find(pointer->pointer, &holders)) return;
    pointer->offset = pointer->pointer - holders.inner.address;
    pointer->extent = holders.inner.bytes - pointer->offset;
    pointer->freed = holders.outer.holds_pool && holders.inner.pool == POOL_NONE && !in_graph;
    pointer->alone = !in_graph;
    launch.reaches_host |= is_on_host(&holders.outer) && pointer->parameter_bytes <= 64;
}

/* Each distinct pointer gets the memory up to its block's end or the next pointer. */
static bool make_regions(bool in_graph) {
    ArgumentRecord *items = launch.pointers.items;
    uint32_t count = (uint32_t)launch.pointers.count;
    launch.regions = calloc(count, sizeof *launch.regions), launch.region_of = calloc(count, 3 * sizeof(uint32_t));
    if (!launch.regions || !launch.region_of) return false;
    uint32_t *order = launch.region_of + count, *first_user = order + count;
    for (uint32_t i = 0; i < count; i++) order[i] = i, place_in_block(&items[i], in_graph);
    qsort(order, count, sizeof *order, by_pointer);
    for (uint32_t i = 0; i < count; i++) {
        ArgumentRecord *pointer = &items[order[i]], *before = i ? &items[order[i - 1]] : NULL;
        if (before && pointer->pointer < before->pointer + before->extent) before->alone = pointer->alone = false;
        if (!before || before->pointer != pointer->pointer) {
            Region *last = before ? &launch.regions[launch.region_count - 1] : NULL;
            if (last && last->address + last->bytes > pointer->pointer) last->bytes = pointer->pointer - last->address;
            first_user[launch.region_count] = order[i];
            launch.regions[launch.region_count++] = (Region){.address = pointer->pointer, .bytes = pointer->extent};
        }
        launch.region_of[order[i]] = (uint32_t)launch.region_count - 1;
    }
    for (uint32_t i = 0; i < count; i++) {
        uint32_t region = launch.region_of[i];
        uint64_t place = (uint64_t)items[i].kernel << 40 ^ (uint64_t)first_user[region] << 16 ^ items[i].position;
        launch.shape = hash_step(hash_step(launch.shape, place), launch.regions[region].bytes);
    }
    if (launch.region_count > MOST_REGIONS) launch.region_count = MOST_REGIONS;
    return true;
}

static void recall(const Memo *memo) {
    for (size_t i = 0; memo && i < launch.pointers.count; i++) {
        ArgumentRecord *pointer = &launch.pointers.items[i];
        if (pointer->change.hull_to || !memo->pointers[i].compared) continue;
        pointer->change = memo->pointers[i].change, pointer->compared = true;
    }
}

/* A kernel can begin to write later, so the 16th, 256th, 4096th... use of a memo is checked again. */
static bool recall_trusted(void) {
    Memo *same = memo_for(exact_key(), false), *similar = memo_for(launch.shape, false), *trusted = NULL;
    if (same && same->trials >= SAME_SCALARS_TRIALS) trusted = same;
    else if (similar && !similar->moves && similar->trials >= (similar->in_part ? ANY_TRIALS : WHOLE_BLOCK_TRIALS))
        trusted = similar;
    if (!trusted) return false;
    uint64_t uses = ++trusted->uses;
    if (uses > 1 && !(uses & (uses - 1)) && __builtin_ctzll(uses) % 4 == 0) return false;
    recall(trusted);
    return true;
}

void guesses_begin(const Call *call, Pointers pointers, uint64_t grid, bool may_compare) {
    launch = (Launch){.pointers = pointers, .shape = grid};
    if (pointers.count && !make_regions(call->function->role == ROLE_LAUNCH_GRAPH)) launch.pointers.count = 0;
    pthread_mutex_lock(&lock);
    bool known = !launch.pointers.count || recall_trusted();
    pthread_mutex_unlock(&lock);
    launch.probing = !known && may_compare && probe_before(call, launch.regions, launch.region_count);
    if (!launch.probing) exclusive_hold_off();
}

/* Keeps what every launch surely wrote, and what any may have. */
static void merge(Change *into, const Change *seen) {
    if (!seen->hull_to) return (void)(into->partial |= seen->partial);
    if (!into->hull_to) return (void)(*into = *seen);
    into->scattered |= seen->scattered || seen->sure_from != into->sure_from || seen->sure_to != into->sure_to;
    if (seen->sure_from > into->sure_from) into->sure_from = seen->sure_from;
    if (seen->sure_to < into->sure_to) into->sure_to = seen->sure_to;
    if (seen->hull_from < into->hull_from) into->hull_from = seen->hull_from;
    if (seen->hull_to > into->hull_to) into->hull_to = seen->hull_to;
}

static void learn(Memo *memo) {
    if (!memo) return;
    memo->trials++;
    for (size_t i = 0; i < launch.pointers.count; i++) {
        const Region *region = &launch.regions[launch.region_of[i]];
        const Change *seen = &region->change;
        if (!region->compared) continue;
        merge(&memo->pointers[i].change, seen), memo->pointers[i].compared = true;
        if (!seen->hull_to) continue;
        memo->moves |= 2 * (uint64_t)seen->hull_from >= seen->hull_to - seen->hull_from;
        memo->in_part |= region->bytes > SMALLEST_POOL_BLOCK && 2 * (uint64_t)seen->hull_to <= region->bytes;
    }
}

static void settle(const Call *call) {
    bool compared = launch.probing && probe_after(call, launch.regions, launch.region_count);
    for (size_t i = 0; compared && i < launch.pointers.count; i++) {
        const Region *region = &launch.regions[launch.region_of[i]];
        launch.pointers.items[i].change = region->change, launch.pointers.items[i].compared = region->compared;
        launch.pointers.items[i].fresh = region->compared;
    }
    pthread_mutex_lock(&lock);
    if (kept_pointers > MOST_KEPT) tdestroy(memos, free), memos = NULL, kept_pointers = 0;
    Memo *same = memo_for(exact_key(), compared), *similar = memo_for(launch.shape, compared);
    if (compared) learn(same), learn(similar);
    /* Memory that was given the values it already had looks unchanged. */
    recall(same);
    if (similar && !similar->moves && !similar->in_part) recall(similar);
    pthread_mutex_unlock(&lock);
}

void guesses_end(const Call *call, bool executed) {
    if (executed) {
        if (launch.pointers.count) settle(call);
        for (size_t i = 0; i < launch.pointers.count; i++)
            launch.pointers.items[i].correlation = call->record.correlation;
        SPOOL_ALL(launch.pointers.items, launch.pointers.count);
        /* Through pinned memory a kernel can tell the host that it has begun. */
        if (launch.reaches_host) pending_stream_done(call);
    }
    free(launch.pointers.items), free(launch.regions), free(launch.region_of);
    launch = (Launch){0};
}

void guesses_write_pointers(const Call *call) {
    Kernel kernel = arguments_of_launch(call);
    Pointers pointers = {0};
    arguments_scan(&kernel, &pointers);
    guesses_begin(call, pointers, kernel.grid, false);
    guesses_end(call, true);
}
