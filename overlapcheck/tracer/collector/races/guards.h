/* Protects the pages of pinned memory that a copy still uses, and records the host's first touch of them. */
#pragma once
#include "races/guard.h"

enum { MOST_GUARDS = 1024, GUARD_WORDS = MOST_GUARDS / 64 };

typedef struct {
    uint64_t words[GUARD_WORDS];
} GuardSet;

/* Returns the guard's number, or -1. The number stays taken until it is released, even after a touch. */
int guards_add(Guard guard);
/* `awaited` says that the calling thread has waited for their copies. */
void guards_release(const GuardSet *released, bool awaited);
GuardSet guards_within(uint64_t address, uint64_t bytes);
/* Lifts the guards that would make it fail, and records it as a touch if it uses a copy's own bytes. */
void guards_before_system_call(uint64_t address, uint64_t bytes, bool written);
void guards_forget_parent(void);
