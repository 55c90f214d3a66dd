/* Decides when recording begins and ends. Python's `Capture` gives the rules. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

/* `settings` is "EARLIEST_NS DURATION_NS SKIP STEPS PROFILER_API LATE"; a duration or a step count of 0 is no limit. */
void capture_configure(const char *settings, const char *range_name);
/* From now on `tracing` is switched with the capture. It returns false if it cannot start. */
bool capture_connect(bool (*tracing)(bool on));
bool capture_is_on(void);
bool capture_is_over(void);
bool capture_began_late(void);
void capture_end(void);
/* Applies the delay and the duration. Returns when it next needs to, or UINT64_MAX. */
uint64_t capture_on_time(void);
/* Call before a range opens. True if it is one of the counted steps, whose closing must then be reported. */
bool capture_on_range_open(const char *name);
void capture_on_step_closed(void);
/* Whether --skip or --steps still counts the steps that the recorder sees for itself, having no range to count. */
bool capture_counts_boundaries(void);
/* The program passed a marker: see steps.h. N steps lie between N + 1 passes. */
void capture_on_boundary(uint32_t marker, bool is_step, bool begins_step);
