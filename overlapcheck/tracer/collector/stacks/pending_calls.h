/* Has Python's main thread run a function between two of the program's instructions. */
#pragma once
#include <stdbool.h>

/* Returns -1 to raise the exception that is set, and else 0. */
typedef int (*PendingCall)(void);

/* Needs no GIL. False where there is no interpreter, or its queue is full. */
bool pending_call_add(PendingCall function);
