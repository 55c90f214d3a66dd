/* Times a program's steps while they are traced, and as many again after the capture, with tracing off. The difference
 * is what recording cost this very program. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

enum { RANGE_MARKER = 1 << 16 }; /* for the range that --range names; other markers are those of steps.h */

/* These three are called under the capture's lock. */
void stopwatch_reset(void);
void stopwatch_lap(uint32_t marker, bool traced);
void stopwatch_time_untraced_steps(void);

/* Until this is false, the program is neither stopped nor disturbed by CUPTI's leaving. */
bool stopwatch_is_running(void);
