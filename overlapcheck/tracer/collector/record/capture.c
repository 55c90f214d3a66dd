#include "record/capture.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "base/spool.h"
#include "record/functions.h"
#include "record/stopwatch.h"

enum { MOST_MARKERS = 256 };
typedef enum { WAITING, ON, OVER } Phase;

static struct {
    uint64_t earliest_ns, duration_ns, skip, steps;
    int profiler_api, late;
    char range_name[1024];
} wanted;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic Phase phase = OVER;
static bool (*switch_tracing)(bool on);
static bool profiler_started;
static uint64_t deadline_ns, steps_seen, steps_closed;

/* Which marker is the step can change, as when the main loop follows a warm-up, so each is counted for itself. */
static struct {
    uint64_t before, during;
} passes[MOST_MARKERS];

static bool counts_steps(void) { return wanted.skip || wanted.steps; }

static bool counts_ranges(void) { return counts_steps() && wanted.range_name[0]; }

/* With no range and nothing to skip, the capture begins at once, so a program whose steps are never seen is recorded.
 */
static bool waits_for_a_step(void) { return wanted.skip || counts_ranges(); }

/* Only `*` and `?` are special, because names often hold brackets. */
static bool matches(const char *pattern, const char *name) {
    const char *after_star = NULL, *tried = name;
    while (*name) {
        if (*pattern == '*') after_star = ++pattern, tried = name;
        else if (*pattern == '?' || *pattern == *name) pattern++, name++;
        else if (after_star) pattern = after_star, name = ++tried;
        else return false;
    }
    return !pattern[strspn(pattern, "*")];
}

static bool may_begin(void) { return now_ns() >= wanted.earliest_ns && (profiler_started || !wanted.profiler_api); }

static void end(void) {
    if (phase == ON && switch_tracing) switch_tracing(false);
    if (phase == ON) spool_note("ended", NULL, (int64_t)now_ns());
    phase = OVER;
}

/* The program is in the middle of its loop, so its next steps show what the last ones would have taken. */
static void end_as_planned(void) {
    if (phase == ON) stopwatch_await_detaching();
    end();
}

static void begin(bool on_schedule) {
    phase = ON;
    if (switch_tracing && !switch_tracing(true)) end();
    uint64_t began_ns = on_schedule && wanted.earliest_ns ? wanted.earliest_ns : now_ns();
    if (wanted.duration_ns) deadline_ns = began_ns + wanted.duration_ns;
    spool_note("began", NULL, (int64_t)began_ns);
    if (wanted.late) spool_note("late", NULL, 1);
}

static void apply_time(void) {
    if (phase == WAITING && !waits_for_a_step() && may_begin()) begin(!wanted.profiler_api);
    if (phase == ON && now_ns() >= deadline_ns) end_as_planned();
}

void capture_configure(const char *settings, const char *range_name) {
    pthread_mutex_init(&lock, NULL); /* a forked child may have inherited it locked */
    memset(&wanted, 0, sizeof wanted);
    memset(passes, 0, sizeof passes);
    sscanf(settings ? settings : "", "%" SCNu64 " %" SCNu64 " %" SCNu64 " %" SCNu64 " %d %d", &wanted.earliest_ns,
           &wanted.duration_ns, &wanted.skip, &wanted.steps, &wanted.profiler_api, &wanted.late);
    snprintf(wanted.range_name, sizeof wanted.range_name, "%s", range_name ? range_name : "");
    switch_tracing = NULL, profiler_started = false, deadline_ns = UINT64_MAX, steps_seen = steps_closed = 0;
    stopwatch_reset();
    phase = WAITING;
    apply_time();
}

bool capture_connect(bool (*tracing)(bool on)) {
    pthread_mutex_lock(&lock);
    apply_time();
    switch_tracing = tracing;
    bool started = phase != ON || tracing(true);
    if (!started) end();
    pthread_mutex_unlock(&lock);
    return started;
}

bool capture_is_on(void) { return phase == ON; }

bool capture_is_over(void) { return phase == OVER; }

bool capture_began_late(void) { return wanted.late; }

void capture_end(void) {
    pthread_mutex_lock(&lock);
    end();
    pthread_mutex_unlock(&lock);
}

uint64_t capture_on_time(void) {
    pthread_mutex_lock(&lock);
    apply_time();
    uint64_t next_ns = phase == ON ? deadline_ns : UINT64_MAX;
    if (phase == WAITING && wanted.earliest_ns > now_ns()) next_ns = wanted.earliest_ns;
    pthread_mutex_unlock(&lock);
    return next_ns;
}

static bool is_profiler_api(const Function *function) {
    return function->role == ROLE_PROFILER_START || function->role == ROLE_PROFILER_STOP;
}

static void follow_profiler_api(const Call *call) {
    bool started = call->function->role == ROLE_PROFILER_START;
    if (!wanted.profiler_api) return;
    pthread_mutex_lock(&lock);
    profiler_started = started;
    if (started) apply_time();
    else if (phase == ON) end();
    pthread_mutex_unlock(&lock);
}

static bool times_steps(void) { return phase == OVER ? stopwatch_is_running() : wanted.steps || wanted.duration_ns; }

bool capture_on_range_open(const char *name) {
    bool wants_ranges = counts_ranges() && (phase != OVER || times_steps());
    if (!wants_ranges || !name || !matches(wanted.range_name, name)) return false;
    pthread_mutex_lock(&lock);
    if (phase == ON || may_begin()) steps_seen++;
    if (phase == WAITING && steps_seen > wanted.skip) begin(false);
    if (phase != WAITING && times_steps()) stopwatch_lap(RANGE_MARKER, phase == ON);
    bool counted = phase == ON && steps_seen <= wanted.skip + wanted.steps;
    pthread_mutex_unlock(&lock);
    return counted;
}

void capture_on_step_closed(void) {
    pthread_mutex_lock(&lock);
    if (++steps_closed == wanted.steps) end_as_planned();
    pthread_mutex_unlock(&lock);
}

bool capture_counts_boundaries(void) { return phase != OVER && counts_steps() && !counts_ranges(); }

void capture_on_boundary(uint32_t marker, bool is_step, bool begins_step) {
    bool timed = is_step && !counts_ranges() && times_steps();
    if (!(timed || capture_counts_boundaries()) || marker >= MOST_MARKERS) return;
    pthread_mutex_lock(&lock);
    if (phase == WAITING && may_begin()) passes[marker].before++;
    bool skipped_enough = counts_steps() && passes[marker].before >= wanted.skip + begins_step;
    if (phase == WAITING && is_step && skipped_enough && may_begin()) begin(false);
    if (phase == ON) passes[marker].during++;
    if (timed && phase != WAITING) stopwatch_lap(marker, phase == ON);
    if (is_step && wanted.steps && passes[marker].during > wanted.steps) end_as_planned();
    pthread_mutex_unlock(&lock);
}

const Watcher profiler_api_watcher = {.hears = is_profiler_api, .after_call = follow_profiler_api};
