#include "record/stopwatch.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/spool.h"

/* What --stop may be delayed by. Steps too long to be timed in it are seldom limited by their launches. */
#define LONGEST_TIMING_NS UINT64_C(2000000000)

static uint32_t latest_marker;
static _Atomic uint64_t laps_left, deadline_ns;

void stopwatch_reset(void) { laps_left = deadline_ns = 0; }

void stopwatch_lap(uint32_t marker, bool traced) {
    if (!traced && (marker != latest_marker || !stopwatch_is_running())) return;
    if (marker != latest_marker) laps_left = 0;
    latest_marker = marker;
    laps_left = traced ? laps_left + 1 : laps_left - 1;
    LapRecord record = {now_ns(), marker, traced};
    SPOOL(record);
}

void stopwatch_time_untraced_steps(void) {
    if (!getenv("OVERLAPCHECK_RACES")) deadline_ns = now_ns() + LONGEST_TIMING_NS;
}

bool stopwatch_is_running(void) { return laps_left && now_ns() < deadline_ns; }
