/* Reads a kernel's arguments, and finds the words among them that point into live memory. */
#pragma once
#include "record/functions.h"

/* As a launch or a graph's node gives it. */
typedef struct {
    void *handle; /* a CUfunction or a CUkernel */
    void **arguments, **extra;
    uint64_t grid; /* a hash of the grid's and the block's sizes */
} Kernel;

typedef struct {
    ArgumentRecord *items;
    size_t count, capacity;
    uint64_t scalars; /* a hash of every other word */
} Pointers;

Kernel arguments_of_launch(const Call *call);
/* NCCL starts a kernel's network transfers only after its launch has returned, so nothing may wait for it before. */
bool arguments_kernel_communicates(const Kernel *kernel);
/* All the arguments, laid out as the kernel gets them, for the caller to free. Null if they cannot be read. */
uint32_t *arguments_copy(const Kernel *kernel, size_t *word_count);
/* Appends them to `found`, with only `kernel`, `pointer` and their place among the arguments filled in.
 * False if the arguments cannot be read. */
bool arguments_scan(const Kernel *kernel, Pointers *found);
bool arguments_append(Pointers *to, const ArgumentRecord *pointer);
void arguments_drop_repeats(Pointers *pointers);
void arguments_forget_kernels(void);
