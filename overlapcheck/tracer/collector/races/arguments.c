#include "races/arguments.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>

#include "base/parameters.h"
#include "base/spool.h"
#include "races/blocks.h"

enum { MOST_ARGUMENT_BYTES = 32768, MOST_PARAMETERS = 4096 };

typedef struct {
    void *handle;
    uint32_t id;
    size_t count;
    struct {
        uint32_t offset, bytes;
    } *parameters;
    uint8_t *held_other; /* by word: it was once neither null nor a pointer */
} Kernel;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *kernels;
static uint32_t last_id;

static int compare(const void *left, const void *right) {
    uintptr_t a = (uintptr_t)((const Kernel *)left)->handle, b = (uintptr_t)((const Kernel *)right)->handle;
    return a < b ? -1 : a > b;
}

static void free_kernel(void *node) {
    Kernel *kernel = node;
    if (kernel) free(kernel->parameters), free(kernel->held_other), free(kernel);
}

void arguments_forget_kernels(void) {
    pthread_mutex_lock(&lock);
    tdestroy(kernels, free_kernel);
    kernels = NULL;
    pthread_mutex_unlock(&lock);
}

static Kernel *describe(void *handle) {
    ParameterQuery *query = parameters_query(handle);
    Kernel *kernel = calloc(1, sizeof *kernel);
    size_t offset = 0, bytes = 0, end = 0;
    if (!kernel) return NULL;
    kernel->handle = handle;
    while (query && kernel->count < MOST_PARAMETERS && !query(handle, kernel->count, &offset, &bytes)) {
        void *longer = realloc(kernel->parameters, (kernel->count + 1) * sizeof *kernel->parameters);
        if (!longer) return free_kernel(kernel), NULL;
        kernel->parameters = longer;
        kernel->parameters[kernel->count].offset = (uint32_t)offset;
        kernel->parameters[kernel->count++].bytes = (uint32_t)bytes;
        if (offset + bytes > end) end = offset + bytes;
    }
    if (end > MOST_ARGUMENT_BYTES || !(kernel->held_other = calloc(1, end / 8 + 1))) return free_kernel(kernel), NULL;
    return kernel;
}

/* Returns with the lock held. The driver is asked without it, because it may load the kernel and wait for the GPU. */
static Kernel *lock_kernel(void *handle) {
    pthread_mutex_lock(&lock);
    Kernel **node = tfind(&(Kernel){.handle = handle}, &kernels, compare);
    if (node) return *node;
    pthread_mutex_unlock(&lock);
    Kernel *described = describe(handle);
    pthread_mutex_lock(&lock);
    if (!described) return NULL;
    described->id = ++last_id;
    node = tsearch(described, &kernels, compare);
    if (!node || *node != described) free_kernel(described);
    return node ? *node : NULL;
}

bool arguments_append(Pointers *to, const ArgumentRecord *pointer) {
    if (to->count == to->capacity) {
        ArgumentRecord *longer = realloc(to->items, (2 * to->capacity + 8) * sizeof *longer);
        if (!longer) return false;
        to->items = longer, to->capacity = 2 * to->capacity + 8;
    }
    to->items[to->count++] = *pointer;
    return true;
}

static bool scan_parameter(Kernel *kernel, const char *data, uint32_t offset, uint32_t bytes, Pointers *found) {
    uint32_t run = offset;
    for (uint32_t at = 0; at < bytes; at += 8) {
        uint64_t word = 0;
        Holders holders;
        bool whole = bytes - at >= 8 && offset % 8 == 0;
        memcpy(&word, data + at, bytes - at < 8 ? bytes - at : 8);
        uint8_t *held_other = &kernel->held_other[(offset + at) / 8];
        if (whole && blocks_find(word, &holders)) {
            ArgumentRecord pointer = {
                .kernel = kernel->id,
                .pointer = word,
                .position = (uint16_t)(offset + at),
                .run = (uint16_t)run,
                .parameter = (uint16_t)offset,
                .parameter_bytes = (uint16_t)bytes,
                .held_other = *held_other,
            };
            if (!arguments_append(found, &pointer)) return false;
        } else if (word) {
            *held_other = true, run = offset + at + 8;
            found->scalars = hash_step(found->scalars + offset + at, word);
        }
    }
    return true;
}

bool arguments_scan(void *function, void **arguments, void **extra, Pointers *found) {
    size_t packed_bytes = 0;
    const char *packed = arguments ? NULL : parameters_packed(extra, &packed_bytes);
    if (!function || !driver.cuFuncGetParamInfo) return false;
    Kernel *kernel = lock_kernel(function);
    bool read = kernel;
    for (size_t i = 0; read && i < kernel->count; i++) {
        uint32_t offset = kernel->parameters[i].offset, bytes = kernel->parameters[i].bytes;
        const char *data = arguments ? arguments[i] : packed && offset < packed_bytes ? packed + offset : NULL;
        if (data && !arguments && offset + bytes > packed_bytes) bytes = (uint32_t)(packed_bytes - offset);
        if (data) read = scan_parameter(kernel, data, offset, bytes, found);
    }
    pthread_mutex_unlock(&lock);
    return read;
}
