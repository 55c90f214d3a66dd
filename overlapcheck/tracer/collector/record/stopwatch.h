/* Times a program's steps while they are traced, and at least as many again once CUPTI has left the process. The
 * difference is what recording cost this very program. Steps in between say little: CUPTI's idle hooks are half of that
 * cost. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

enum { RANGE_MARKER = 1 << 16 }; /* for the range that --range names; other markers are those of steps.h */

/* These three are called under the capture's lock. */
void stopwatch_reset(void);
void stopwatch_lap(uint32_t marker, bool traced);
void stopwatch_await_detaching(void);

void stopwatch_on_detached(void);
/* CUPTI is going to stay. */
void stopwatch_cancel(void);
/* Until this is false, the program is not stopped. */
bool stopwatch_is_running(void);
