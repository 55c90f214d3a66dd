/* A rank that left as soon as its own capture was over would break the others' last steps. So the processes and
 * overlapcheck/tracer/launch/stopping.py agree through empty files beside the spools: each process makes PID.working
 * and then PID.done, and the launcher answers with `stop`. */
#include "record/stop.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/spool.h"
#include "base/watchers.h"
#include "record/capture.h"
#include "record/steps.h"

enum { POLL_US = 20000, LAUNCHER_PATIENCE_S = 5 };

static char *folder; /* null without --stop */
static bool announced;
static atomic_int stop_signal = SIGTERM;

static bool attach(void) {
    const char *path = getenv("OVERLAPCHECK_STOP");
    free(folder);
    folder = path && *path ? strdup(path) : NULL, announced = false;
    return true;
}

static void announce(const char *state) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%d.%s", folder, (int)getpid(), state);
    int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (file >= 0) close(file);
}

static bool launcher_said_stop(void) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/stop", folder);
    return access(path, F_OK) == 0;
}

static void on_tick(void) {
    if (!folder) return;
    if (!announced && steps_any_launch()) announce("working"), announced = true;
    if (launcher_said_stop()) capture_end();
}

bool stop_is_asked(void) { return folder != NULL; }

void stop_program(void) {
    on_tick();
    announce("done");
    while (!launcher_said_stop()) usleep(POLL_US);
    /* torchrun starts CUDA only to count the GPUs. It leaves with its workers, and kills them if it leaves first. */
    if (!announced) sleep(LAUNCHER_PATIENCE_S);
    kill(getpid(), stop_signal);
}

/* Python code has a handler for this signal, which unwinds the main thread. */
EXPORT void overlapcheck_stop_by(int number) { stop_signal = number; }

const Watcher stop_watcher = {.attach = attach, .on_tick = on_tick};
