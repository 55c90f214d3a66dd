/* Finds the words of a kernel's arguments that point into live memory. */
#pragma once
#include "record/functions.h"

typedef struct {
    ArgumentRecord *items;
    size_t count, capacity;
    uint64_t scalars; /* a hash of every other word */
} Pointers;

/* Appends them to `found`, with only `kernel`, `pointer` and their place among the arguments filled in.
 * False if the arguments cannot be read. */
bool arguments_scan(void *function, void **arguments, void **extra, Pointers *found);
bool arguments_append(Pointers *to, const ArgumentRecord *pointer);
/* The driver reuses the handles of an unloaded module's kernels. */
void arguments_forget_kernels(void);
