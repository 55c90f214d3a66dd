/* Lets a thread that trapped run one instruction, and then calls back. x86-64 only. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <ucontext.h>

bool stepping_is_possible(void);
/* In a signal handler. After the instruction, `done` gets each `page` that was given for it. */
bool stepping_begin(ucontext_t *context, uint64_t page, void (*done)(uint64_t page));
