/* Reads a native program's return addresses. They become files and lines after the run.
 *
 * Unwinding takes microseconds, so each thread remembers where on its stack the return addresses of earlier walks lay.
 * If the walk begins at the same depth and all those slots still hold the same addresses, it is the same stack.
 */
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>
#include <unwind.h>

#include "base/spool.h"
#include "stacks/stacks.h"

enum { DEEPEST = 48, REMEMBERED = 128 };

typedef struct {
    uint64_t id;
    const void *top;
    uint32_t depth;
    struct {
        uintptr_t address;
        const uintptr_t *slot;
    } frames[DEEPEST];
} Walk;

typedef struct {
    uint32_t walks_made;
    Walk walks[REMEMBERED];
} Memory;

static pthread_key_t memory_key;

static void create_key(void) { pthread_key_create(&memory_key, free); }

static _Unwind_Reason_Code add_frame(struct _Unwind_Context *context, void *data) {
    Walk *walk = data;
    int interrupted = 0; /* by a signal, so the address is of the instruction itself and not of the next */
    uintptr_t address = _Unwind_GetIPInfo(context, &interrupted) + (uintptr_t)interrupted;
    const uintptr_t *slot = (const uintptr_t *)_Unwind_GetCFA(context) - 1; /* where x86-64's call pushed it */
    if (!address) return _URC_END_OF_STACK;
    if (!walk->depth && (const void *)slot < walk->top) return _URC_NO_REASON; /* the unwinder's own frames */
    walk->frames[walk->depth].address = address, walk->frames[walk->depth++].slot = slot;
    walk->id = hash_step(walk->id, address) | 1;
    return walk->depth == DEEPEST ? _URC_END_OF_STACK : _URC_NO_REASON;
}

static bool still_on_stack(const Walk *walk) {
    for (uint32_t i = 0; i < walk->depth; i++)
        if (*walk->frames[i].slot != walk->frames[i].address) return false;
    return true;
}

static void write_frames(const Walk *walk) {
    char executable[PATH_MAX] = "";
    if (readlink("/proc/self/exe", executable, sizeof executable - 1) < 0) return;
    for (uint32_t i = 0; i < walk->depth; i++) {
        uintptr_t address = walk->frames[i].address - 1; /* within the call, not after it */
        Dl_info symbol;
        struct link_map *module;
        if (!dladdr1((void *)address, &symbol, (void **)&module, RTLD_DL_LINKMAP)) continue;
        const char *file = module->l_name[0] ? module->l_name : executable;
        FrameRecord record = {walk->id, spool_text(file), 0, (int64_t)(address - module->l_addr), i, 1};
        SPOOL(record);
    }
}

__attribute__((noinline)) uint64_t native_stack(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_key);
    Memory *memory = pthread_getspecific(memory_key);
    if (!memory) {
        if (!(memory = calloc(1, sizeof *memory))) return 0;
        pthread_setspecific(memory_key, memory);
    }
    const void *top = __builtin_frame_address(0);
    Walk *walk = NULL;
    for (uint32_t i = 0; !walk && i < memory->walks_made && i < REMEMBERED; i++)
        if (memory->walks[i].top == top && still_on_stack(&memory->walks[i])) walk = &memory->walks[i];
    if (!walk) {
        walk = &memory->walks[memory->walks_made++ % REMEMBERED];
        walk->id = 0, walk->depth = 0, walk->top = top;
        _Unwind_Backtrace(add_frame, walk);
    }
    if (walk->id && spool_first_use(walk->id)) write_frames(walk);
    return walk->id;
}
