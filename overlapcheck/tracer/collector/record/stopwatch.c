#include "record/stopwatch.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/spool.h"

/* What --stop may be delayed by. A program whose GPU is not idle once in the first, or whose steps are too long to be
 * timed in the second, is seldom limited by its launches. */
#define LONGEST_DETACHING_NS UINT64_C(1000000000)
#define LONGEST_TIMING_NS UINT64_C(2000000000)
/* On a shared host, the same code runs up to twice as slowly for tens of milliseconds at a time. */
#define SHORTEST_TIMING_NS UINT64_C(500000000)

static uint32_t latest_marker;
static _Atomic uint64_t laps_left, at_least_until_ns, deadline_ns;
static atomic_bool detached;

void stopwatch_reset(void) {
    laps_left = at_least_until_ns = deadline_ns = 0;
    detached = false;
}

void stopwatch_lap(uint32_t marker, bool traced) {
    if (!traced && (marker != latest_marker || !detached || !stopwatch_is_running())) return;
    if (marker != latest_marker) laps_left = 0;
    latest_marker = marker;
    if (traced) laps_left++;
    else if (laps_left) laps_left--;
    LapRecord record = {now_ns(), marker, traced};
    SPOOL(record);
}

void stopwatch_await_detaching(void) {
    if (!getenv("OVERLAPCHECK_RACES")) deadline_ns = now_ns() + LONGEST_DETACHING_NS;
}

void stopwatch_on_detached(void) {
    if (!stopwatch_is_running()) return;
    at_least_until_ns = now_ns() + SHORTEST_TIMING_NS;
    deadline_ns = now_ns() + LONGEST_TIMING_NS;
    detached = true;
}

void stopwatch_cancel(void) { deadline_ns = 0; }

bool stopwatch_is_running(void) {
    uint64_t now = now_ns();
    return (laps_left || now < at_least_until_ns) && now < deadline_ns;
}
