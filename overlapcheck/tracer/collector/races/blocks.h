/* The live blocks of memory: what the driver allocated, and within those what a library's pool handed out. */
#pragma once
#include "record/functions.h"

typedef struct {
    uint64_t address, bytes;
    uint64_t room; /* `bytes` and the unused space after them */
    uint64_t id;   /* 0 if the block is left out of the trace */
    CUcontext context;
    uint32_t stream;
    BlockKind kind;
    BlockPool pool;
    bool holds_pool, read_only, watchable;
} Block;

/* Both are the driver's block where no pool block holds the address. */
typedef struct {
    Block outer, inner;
} Holders;

bool blocks_find(uint64_t address, Holders *found);
/* For an address in no block: it is the program's all the same, as a `__device__` variable or another process's buffer.
 */
bool blocks_is_other_device_memory(uint64_t address);

static inline bool is_on_host(const Block *block) {
    return block->kind == BLOCK_PINNED || block->kind == BLOCK_REGISTERED;
}

void blocks_before_alloc(Call *call);
void blocks_after_alloc(const Call *call);
void blocks_before_free(const Call *call);
void blocks_after_free(const Call *call);
void blocks_forget_context(CUcontext context);

void blocks_hand_out(BlockPool pool, uint64_t address, uint64_t bytes, uint32_t stream, bool in_trace);
/* Takes a pool's block from the live ones. Its life in the trace goes on until `blocks_write_end`. */
bool blocks_take_back(uint64_t address, Block *block);
void blocks_write_end(const Block *block, uint64_t stack);
