/* One process's recording, from its first NVTX or CUDA call to its exit. Nothing below this file calls up into it. */
#include <limits.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/exits.h"
#include "base/spool.h"
#include "races/pass.h"
#include "races/sanitizer.h"
#include "races/sanitizer_source.h"
#include "record/calls.h"
#include "record/capture.h"
#include "record/cupti_source.h"
#include "record/detach.h"
#include "record/nvtx.h"
#include "record/resources.h"
#include "record/source.h"
#include "record/steps.h"
#include "record/stop.h"
#include "record/stopwatch.h"
#include "stacks/stacks.h"

#define FLUSH_PERIOD_NS UINT64_C(100000000)
#define LONGEST_EXIT_WAIT_NS UINT64_C(10000000000)

/* In the order that their hooks run. A twin is made before its instantiation counts as over. Detaching comes last,
 * because CUPTI is gone after it. */
#define WATCHERS(X)                                                                                                    \
    X(sampler_watcher)                                                                                                 \
    X(migrations_watcher)                                                                                              \
    X(graph_twins_watcher)                                                                                             \
    X(whole_graphs_watcher)                                                                                            \
    X(host_functions_watcher)                                                                                          \
    X(policies_watcher)                                                                                                \
    X(launched_kernels_watcher)                                                                                        \
    X(races_watcher)                                                                                                   \
    X(profiler_api_watcher)                                                                                            \
    X(steps_watcher)                                                                                                   \
    X(stop_watcher)                                                                                                    \
    X(detach_watcher)

#define DECLARE(watcher) extern const Watcher watcher;
#define ADDRESS_OF(watcher) &watcher,
WATCHERS(DECLARE)
static const Watcher *const ALL_WATCHERS[] = {WATCHERS(ADDRESS_OF) NULL};

static const char *const VARIABLES[] = {"CUDA_LAUNCH_BLOCKING", "CUDA_DEVICE_MAX_CONNECTIONS", "RANK",     "WORLD_SIZE",
                                        "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",        "PMI_RANK", "PMI_SIZE",
                                        "SLURM_PROCID",         "SLURM_STEP_NUM_TASKS"};

static pthread_t flusher;
static sem_t finish_asked, finish_done;
static _Atomic pid_t attached_pid; /* 0 unless this process is tracing */
static bool launched;              /* by `overlapcheck run` */

/* False once CUPTI has left the process. */
static bool flush_source(bool capture_over, bool finishing) {
    if (!detach_hold()) return false;
    call_source->flush(finishing);
    if (finishing) detach_forbid();
    else if (capture_over && launched && !races_are_on() && call_source == &cupti_source) detach_allow();
    detach_release();
    return true;
}

static void *flush_until_finished(void *unused) {
    bool stopping = false;
    calls_ignore(true);
    for (;;) {
        if (!spool_is_open()) capture_end(); /* the disk is full: the program goes on at full speed */
        uint64_t due_ns = capture_on_time(), next_ns = now_ns() + FLUSH_PERIOD_NS;
        bool over = capture_is_over(); /* read before the wait, in which other threads' last callbacks end */
        bool finishing = wait_until(&finish_asked, due_ns < next_ns ? due_ns : next_ns);
        bool timed = over && !stopwatch_is_running();
        stopping = timed && !finishing && stop_is_asked();
        /* The last steps may still be queued. A wait would break a stream capture that is under way. */
        if (stopping && !calls_any_capturing()) resources_drain();
        finishing |= stopping;
        bool attached = flush_source(over, finishing);
        if (finishing || (timed && !attached)) break;
        TELL_WATCHERS(on_tick);
        spool_flush();
    }
    TELL_WATCHERS(on_finish);
    spool_mark_complete();
    sem_post(&finish_done);
    if (stopping) stop_program();
    return unused;
}

/* The flusher does the work, because `_exit` may be called from a signal handler, or with one of CUPTI's locks held. */
static void finish(void) {
    pid_t self = getpid();
    if (!atomic_compare_exchange_strong(&attached_pid, &self, 0)) return;
    sem_post(&finish_asked);
    wait_until(&finish_done, now_ns() + LONGEST_EXIT_WAIT_NS);
}

static bool start_flusher(void) {
    sigset_t all, before; /* the program's signals must reach its own threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    sem_init(&finish_asked, 0, 0), sem_init(&finish_done, 0, 0);
    bool started = pthread_create(&flusher, NULL, flush_until_finished, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (started) pthread_setname_np(flusher, "overlapcheck"), pthread_detach(flusher);
    else spool_note("failure", "no thread could be started", 0);
    return started;
}

static bool switch_tracing(bool on) {
    static bool is_on;
    if (on == is_on) return true;
    if (on && !call_source->start()) return false;
    is_on = on;
    if (on) TELL_WATCHERS(on_start);
    else TELL_WATCHERS(on_stop); /* first, because a guard must be lifted while the program's waits are still seen */
    if (!on) call_source->stop();
    return true;
}

static void note_process(void) {
    char folder[PATH_MAX];
    spool_note("cuda", getcwd(folder, sizeof folder), 0);
    for (size_t i = 0; i < COUNT(VARIABLES); i++)
        if (getenv(VARIABLES[i])) spool_note(VARIABLES[i], getenv(VARIABLES[i]), 0);
}

static bool attach(const char *cupti_paths) {
    note_process();
    resources_reset();
    const char *sanitizer_path = getenv("OVERLAPCHECK_RACES") ? getenv("OVERLAPCHECK_SANITIZER") : NULL;
    bool observes = sanitizer_path && *sanitizer_path;
    call_source = observes ? &sanitizer_source : &cupti_source;
    bool loaded =
        libraries_load_driver() && (observes ? sanitizer_load(sanitizer_path) : libraries_load_cupti(cupti_paths));
    if (loaded) stacks_attach();
    bool subscribed = loaded && watchers_attach() && call_source->attach(races_are_on());
    /* A race pass must see every allocation and edge, so only the capture's end applies to it. */
    bool ready = subscribed && (!races_are_on() || capture_is_over() || switch_tracing(true));
    bool tracing = ready && capture_connect(switch_tracing) && start_flusher();
    if (tracing) {
        attached_pid = getpid();
        spool_flush();
        return true;
    }
    capture_end();
    if (subscribed) call_source->detach();
    spool_mark_complete();
    spool_close();
    return false;
}

static void open_from_environment(void) {
    const char *folder = getenv("OVERLAPCHECK_SPOOL");
    if (!folder) return;
    launched = true;
    spool_open(folder);
    capture_configure(getenv("OVERLAPCHECK_CAPTURE"), getenv("OVERLAPCHECK_RANGE"));
}

static void after_fork_in_child(void) {
    bool had_cuda = attached_pid != 0; /* then CUDA does not work in the child, and there is nothing to record */
    attached_pid = 0;
    spool_forget_parent();
    TELL_WATCHERS(on_fork);
    capture_configure(NULL, NULL);
    capture_end();
    if (!had_cuda) open_from_environment();
}

static void prepare(void) {
    watchers_register(ALL_WATCHERS);
    open_from_environment();
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

/* NVTX may load the collector long before CUDA does. */
static void session_prepare(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare);
}

/* The driver calls this from cuInit. Whatever happens here, the program goes on. */
EXPORT int InitializeInjection(void) {
    session_prepare();
    if (!attached_pid && spool_is_open() && attach(getenv("OVERLAPCHECK_CUPTI"))) {
        atexit(finish);
        python_at_exit(finish);
        exits_intercept(finish);
        steps_begin();
    }
    return 1;
}

EXPORT int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t export_table) {
    session_prepare();
    const NvtxExportTableCallbacks *module = export_table(NVTX_ETID_CALLBACKS);
    return module && nvtx_install(module);
}

typedef enum { BEGUN, ALREADY_RECORDING, FAILED } Beginning;

/* Records this process until `overlapcheck_end`. After FAILED, the spool says why. */
EXPORT Beginning overlapcheck_begin(const char *folder, const char *cupti_paths) {
    session_prepare();
    if (launched || attached_pid) return ALREADY_RECORDING;
    spool_open(folder);
    capture_configure("0 0 0 0 0 1", NULL);
    nvtx_adopt_modules();
    return attach(cupti_paths) ? BEGUN : FAILED;
}

EXPORT void overlapcheck_end(void) {
    if (launched || attached_pid != getpid()) return;
    calls_ignore(true);
    resources_drain();
    capture_end();
    finish();
    call_source->detach();
    spool_close();
    calls_ignore(false);
}
