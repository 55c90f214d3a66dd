#include "races/modules.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/spool.h"
#include "races/exclusive.h"
#include "races/pass.h"

/* Patched code is several times slower even while nothing is observed, but unpatching takes some 10 ms. So a
 * module is unpatched after this many launches that were known already, and twice as many each further time. */
enum { FIRST_PATIENCE = 16, BUCKETS = 256, MOST_CONTEXTS = 64 };

typedef struct Module {
    CUmodule handle;
    CUcontext context;
    bool patchable, patched;
    uint64_t known_launches, patience;
    struct Module *next;
} Module;

/* NCCL's kernels wait for other processes, and pass data through flags that would look like races. */
static const char *const LEFT_ALONE[] = {"overlapcheck_probe", "ncclDevKernel", "ncclKernel", "ncclSym"};

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP; /* the API's own work can call back */
static Module *buckets[BUCKETS];
static struct {
    CUcontext context;
    bool usable;
} contexts[MOST_CONTEXTS];
static const char *patches_path;
static bool sees_tma, sees_zero_fill, kept_patched, adding_patches;

void modules_configure(const char *path, const char *features) {
    patches_path = strdup(path);
    sees_tma = strstr(features, "tma"), sees_zero_fill = strstr(features, "zero-fill");
}

static Module **link_to(CUmodule handle) {
    Module **link = &buckets[(hash_step(0, (uintptr_t)handle) >> 32) % BUCKETS];
    while (*link && (*link)->handle != handle) link = &(*link)->next;
    return link;
}

static bool has_patches(CUcontext context) {
    int unused = -1;
    for (int i = 0; i < MOST_CONTEXTS; i++) {
        if (contexts[i].context == context) return contexts[i].usable;
        if (!contexts[i].context) unused = i;
    }
    if (unused < 0) return false;
    adding_patches = true;
    int result = sanitizer.AddPatchesFromFile(patches_path, context);
    adding_patches = false;
    contexts[unused].context = context, contexts[unused].usable = !result;
    return !result;
}

static bool patch(Module *module) {
    CUmodule handle = module->handle;
    if (sanitizer.PatchInstructions(INSTRUCTION_GLOBAL_ACCESS, handle, "overlapcheck_access")) return false;
    if (sees_tma) {
        sanitizer.PatchInstructions(INSTRUCTION_TMA_LOAD, handle, "overlapcheck_tma_load");
        sanitizer.PatchInstructions(INSTRUCTION_TMA_STORE, handle, "overlapcheck_tma_store");
    } else {
        sanitizer.PatchInstructions(INSTRUCTION_CUDA_BARRIER, handle, "overlapcheck_barrier");
    }
    sanitizer.PatchInstructions(INSTRUCTION_MEMCPY_ASYNC, handle,
                                sees_zero_fill ? "overlapcheck_filled_load" : "overlapcheck_async_load");
    sanitizer.PatchInstructions(INSTRUCTION_BULK_LOAD, handle, "overlapcheck_bulk_load");
    sanitizer.PatchInstructions(INSTRUCTION_BULK_STORE, handle, "overlapcheck_bulk_store");
    sanitizer.PatchInstructions(INSTRUCTION_BULK_REDUCTION, handle, "overlapcheck_bulk_reduction");
    return module->patched = !sanitizer.PatchModule(handle);
}

static bool is_left_alone(const SanitizerModule *loaded) {
    for (size_t i = 0; loaded->cubin && i < COUNT(LEFT_ALONE); i++)
        if (memmem(loaded->cubin, loaded->cubin_bytes, LEFT_ALONE[i], strlen(LEFT_ALONE[i]))) return true;
    return false;
}

void modules_on_loaded(const SanitizerModule *loaded) {
    static bool told;
    pthread_mutex_lock(&lock);
    Module *module = races_are_on() && !adding_patches ? malloc(sizeof *module) : NULL;
    if (module) {
        *module = (Module){loaded->module, loaded->context, .patience = FIRST_PATIENCE};
        module->patchable = !is_left_alone(loaded) && has_patches(loaded->context) && patch(module);
        modules_on_unloading(loaded->module);
        *link_to(loaded->module) = module;
        if (module->patched && !told) told = true, spool_note("patched", NULL, 1);
    }
    pthread_mutex_unlock(&lock);
}

void modules_on_unloading(CUmodule handle) {
    pthread_mutex_lock(&lock);
    Module **link = link_to(handle), *module = *link;
    if (module) *link = module->next, free(module);
    pthread_mutex_unlock(&lock);
}

void modules_forget_context(CUcontext context) {
    pthread_mutex_lock(&lock);
    for (int i = 0; i < MOST_CONTEXTS; i++)
        if (contexts[i].context == context) contexts[i].context = NULL;
    for (int i = 0; i < BUCKETS; i++) {
        for (Module *module = buckets[i], *next; module; module = next) {
            next = module->next;
            if (module->context == context) modules_on_unloading(module->handle);
        }
    }
    pthread_mutex_unlock(&lock);
}

/* Each query refuses the other kind of handle. */
CUmodule modules_of_kernel(void *kernel) {
    CUmodule module = NULL;
    CUfunction function;
    if (driver.cuFuncGetModule(&module, kernel) == CUDA_SUCCESS) return module;
    if (driver.cuKernelGetFunction(&function, kernel) || driver.cuFuncGetModule(&module, function)) return NULL;
    return module;
}

static Module state_of(CUmodule handle) {
    pthread_mutex_lock(&lock);
    Module *module = *link_to(handle), state = module ? *module : (Module){.patchable = false};
    pthread_mutex_unlock(&lock);
    return state;
}

bool modules_can_patch(CUmodule module) { return state_of(module).patchable; }

bool modules_is_patched(CUmodule module) { return state_of(module).patched; }

bool modules_see_tma(void) { return sees_tma; }

bool modules_patch(CUmodule handle) {
    pthread_mutex_lock(&lock);
    Module *module = *link_to(handle);
    if (module && module->patchable && !module->patched) module->patchable = patch(module);
    if (module) module->known_launches = 0;
    bool patched = module && module->patched;
    pthread_mutex_unlock(&lock);
    return patched;
}

void modules_on_known_launch(CUmodule handle, const Call *call) {
    pthread_mutex_lock(&lock);
    Module *module = *link_to(handle);
    bool due = module && module->patched && !kept_patched && ++module->known_launches > module->patience;
    if (due) module->known_launches = 0, module->patience *= 2;
    pthread_mutex_unlock(&lock);
    if (!due || !exclusive_enter(call)) return;
    pthread_mutex_lock(&lock);
    if ((module = *link_to(handle)) && module->patched && !kept_patched)
        module->patched = sanitizer.UnpatchModule(handle) != 0;
    pthread_mutex_unlock(&lock);
}

void modules_keep_patched(const Call *call) {
    bool any_unpatched = false;
    pthread_mutex_lock(&lock);
    kept_patched = true;
    for (int i = 0; i < BUCKETS; i++)
        for (Module *module = buckets[i]; module; module = module->next)
            any_unpatched |= module->patchable && !module->patched && module->context == call->context;
    pthread_mutex_unlock(&lock);
    if (!any_unpatched || !exclusive_enter(call)) return;
    pthread_mutex_lock(&lock);
    for (int i = 0; i < BUCKETS; i++)
        for (Module *module = buckets[i]; module; module = module->next)
            if (module->context == call->context) modules_patch(module->handle);
    pthread_mutex_unlock(&lock);
}
