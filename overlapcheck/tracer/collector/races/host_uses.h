/* Sees whether the host uses a pinned buffer after the wait for its copy, where a guard may no longer be active. */
#pragma once
#include "races/guard.h"

bool host_uses_can_watch(uint64_t address);
/* The calling thread has just waited for this guard's copy. */
void host_uses_watch(const Guard *guard);
/* Records the buffers that were touched since the last call. */
void host_uses_look(void);
/* Ends the watches on a range, which had seen nothing at the last look. */
void host_uses_end(uint64_t address, uint64_t bytes);
