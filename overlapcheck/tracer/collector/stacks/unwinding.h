/* Walks another thread's x86-64 stack. Every read goes through `peek`, so a torn stack gives a short walk at worst. */
#pragma once
#include <stddef.h>
#include <stdint.h>

enum { RED_ZONE_BYTES = 128 };

typedef struct {
    uintptr_t instruction, stack, frame; /* rip, rsp and rbp; the last is 0 where unknown */
} Registers;

/* The top of a running thread's stack, as it was. Frames beyond it are older, and seldom change before they are read.
 */
typedef struct {
    Registers registers;
    uintptr_t start;
    size_t bytes;
    char content[32 << 10];
} StackCopy;

void unwinding_reset(void);
/* Writes the stack and returns its innermost node, or 0. `copy` is null for a blocked thread. */
uint64_t unwind(Registers registers, const StackCopy *copy);
