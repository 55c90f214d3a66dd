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
    size_t count, bytes;
    struct {
        uint32_t offset, bytes;
    } *parameters;
    uint8_t *held_other; /* by word: it was once neither null nor a pointer */
} Signature;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *kernels;
static uint32_t last_id;

static int compare(const void *left, const void *right) {
    uintptr_t a = (uintptr_t)((const Signature *)left)->handle, b = (uintptr_t)((const Signature *)right)->handle;
    return a < b ? -1 : a > b;
}

static void free_signature(void *node) {
    Signature *signature = node;
    if (signature) free(signature->parameters), free(signature->held_other), free(signature);
}

void arguments_forget_kernels(void) {
    pthread_mutex_lock(&lock);
    tdestroy(kernels, free_signature);
    kernels = NULL;
    pthread_mutex_unlock(&lock);
}

static Signature *describe(void *handle) {
    ParameterQuery *query = parameters_query(handle);
    Signature *signature = calloc(1, sizeof *signature);
    size_t offset = 0, bytes = 0, end = 0;
    if (!signature) return NULL;
    signature->handle = handle;
    while (query && signature->count < MOST_PARAMETERS && !query(handle, signature->count, &offset, &bytes)) {
        void *longer = realloc(signature->parameters, (signature->count + 1) * sizeof *signature->parameters);
        if (!longer) return free_signature(signature), NULL;
        signature->parameters = longer;
        signature->parameters[signature->count].offset = (uint32_t)offset;
        signature->parameters[signature->count++].bytes = (uint32_t)bytes;
        if (offset + bytes > end) end = offset + bytes;
    }
    if (end > MOST_ARGUMENT_BYTES || !(signature->held_other = calloc(1, end / 8 + 1)))
        return free_signature(signature), NULL;
    signature->bytes = end;
    return signature;
}

/* Returns with the lock held. The driver is asked without it, because it may load the kernel and wait for the GPU. */
static Signature *lock_signature(void *handle) {
    pthread_mutex_lock(&lock);
    Signature **node = tfind(&(Signature){.handle = handle}, &kernels, compare);
    if (node) return *node;
    pthread_mutex_unlock(&lock);
    Signature *described = describe(handle);
    pthread_mutex_lock(&lock);
    if (!described) return NULL;
    described->id = ++last_id;
    node = tsearch(described, &kernels, compare);
    if (!node || *node != described) free_signature(described);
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

static bool scan_parameter(Signature *signature, const char *data, uint32_t offset, uint32_t bytes, Pointers *found) {
    uint32_t run = offset;
    for (uint32_t at = 0; at < bytes; at += 8) {
        uint64_t word = 0;
        Holders holders;
        bool whole = bytes - at >= 8 && offset % 8 == 0;
        memcpy(&word, data + at, bytes - at < 8 ? bytes - at : 8);
        uint8_t *held_other = &signature->held_other[(offset + at) / 8];
        if (whole && blocks_find(word, &holders)) {
            ArgumentRecord pointer = {
                .kernel = signature->id,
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

Kernel arguments_of_launch(const Call *call) {
    const cuLaunchKernel_params *plain = call->parameters; /* a cooperative launch has the same fields, less `extra` */
    const cuLaunchKernelEx_params *extended = call->parameters;
    const size_t sizes_bytes = 6 * sizeof(unsigned);
    if (call->function->role != ROLE_LAUNCH_EX) {
        void **extra = call->function->role == ROLE_LAUNCH ? plain->extra : NULL;
        return (Kernel){plain->f, plain->kernelParams, extra, hash_bytes(&plain->gridDimX, sizes_bytes)};
    }
    if (!extended->config) return (Kernel){.handle = NULL};
    return (Kernel){extended->f, extended->kernelParams, extended->extra,
                    hash_bytes(&extended->config->gridDimX, sizes_bytes)};
}

bool arguments_kernel_communicates(const Kernel *kernel) {
    const char *name = parameters_kernel_name(kernel->handle);
    return name && (strstr(name, "ncclDevKernel") || strstr(name, "ncclKernel") || strstr(name, "ncclSym"));
}

/* Null if the launch does not give it. */
static const char *parameter_data(const Kernel *kernel, const Signature *signature, size_t index, uint32_t *bytes) {
    size_t packed_bytes = 0, offset = signature->parameters[index].offset;
    *bytes = signature->parameters[index].bytes;
    if (kernel->arguments) return kernel->arguments[index];
    const char *packed = parameters_packed(kernel->extra, &packed_bytes);
    if (!packed || offset >= packed_bytes) return NULL;
    if (offset + *bytes > packed_bytes) *bytes = (uint32_t)(packed_bytes - offset);
    return packed + offset;
}

uint32_t *arguments_copy(const Kernel *kernel, size_t *word_count) {
    if (!kernel->handle || !driver.cuFuncGetParamInfo) return NULL;
    Signature *signature = lock_signature(kernel->handle);
    *word_count = signature ? (signature->bytes + 7) / 8 * 2 : 0;
    uint32_t *words = signature ? calloc(*word_count + 1, sizeof *words) : NULL, bytes;
    for (size_t i = 0; words && i < signature->count; i++) {
        const char *data = parameter_data(kernel, signature, i, &bytes);
        if (data) memcpy((char *)words + signature->parameters[i].offset, data, bytes);
    }
    pthread_mutex_unlock(&lock);
    return words;
}

bool arguments_scan(const Kernel *kernel, Pointers *found) {
    if (!kernel->handle || !driver.cuFuncGetParamInfo) return false;
    Signature *signature = lock_signature(kernel->handle);
    bool read = signature;
    for (size_t i = 0; read && i < signature->count; i++) {
        uint32_t bytes;
        const char *data = parameter_data(kernel, signature, i, &bytes);
        if (data) read = scan_parameter(signature, data, signature->parameters[i].offset, bytes, found);
    }
    pthread_mutex_unlock(&lock);
    return read;
}

static int by_pointer_and_place(const void *left, const void *right) {
    const ArgumentRecord *a = left, *b = right;
    if (a->pointer != b->pointer) return a->pointer < b->pointer ? -1 : 1;
    return a->kernel != b->kernel ? (a->kernel < b->kernel ? -1 : 1) : a->position - b->position;
}

void arguments_drop_repeats(Pointers *pointers) {
    size_t kept = 0;
    if (pointers->count) qsort(pointers->items, pointers->count, sizeof *pointers->items, by_pointer_and_place);
    for (size_t i = 0; i < pointers->count; i++)
        if (!kept || by_pointer_and_place(&pointers->items[kept - 1], &pointers->items[i]))
            pointers->items[kept++] = pointers->items[i];
    pointers->count = kept;
}
