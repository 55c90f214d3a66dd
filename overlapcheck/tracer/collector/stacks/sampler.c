/* A thread that looks at what the program's threads do, for as long as the capture lasts. */
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/spool.h"
#include "base/watchers.h"
#include "stacks/collections.h"
#include "stacks/cores.h"
#include "stacks/native_sampling.h"
#include "stacks/peek.h"
#include "stacks/python_layout.h"
#include "stacks/python_sampling.h"
#include "stacks/samples.h"
#include "stacks/stacks.h"

#define PERIOD_NS UINT64_C(1000000)
#define CHILD_PERIOD_NS UINT64_C(4000000)   /* there can be dozens, and only their shares of time are needed */
#define SURVEY_PERIOD_NS UINT64_C(50000000) /* between searches for new threads and processes */
#define FORGET_AFTER_NS UINT64_C(200000000)
#define LONGEST_START_NS UINT64_C(100000000) /* it takes up to 10 ms, unless it needs a lock that the caller holds */
#define LONGEST_JOIN_NS UINT64_C(1000000000)
enum { REST_FOR_EACH_WORKED = 4 }; /* so that the sampler takes a fifth of a core at most */

/* Reading a thread's frames takes their cache lines from its core, which slows a thread that launches kernel after
 * kernel by about 3%. Such a thread does much the same all the time, so it is read less often. */
#define DISPATCH_GAP_NS UINT64_C(150000)
enum { ROUNDS_FOR_A_DISPATCH_SAMPLE = 5 };

static _Atomic uint64_t latest_call_ns;
static bool wanted;
static pthread_t sampler;
static sem_t begun;
static atomic_bool sampling, joinable;

/* With its own empty table of descriptors, the files that this thread opens cannot collide with the program's. */
static void leave_the_programs_files(void) {
    enum { CLOSE_RANGE_CALL = 436, UNSHARE = 2 };
    syscall(CLOSE_RANGE_CALL, 0, ~0u, UNSHARE);
}

static const char *begin(void) {
    char text[8];
    peek_begin(getpid());
    if (!peek_word((uintptr_t)&sampler)) return "this system refuses process_vm_readv, as a seccomp filter may";
    if (!peek_file(text, sizeof text, "/proc/%d/stat", getpid())) return "/proc is not mounted";
    if (!stacks_are_pythons()) return native_sampling_begin();
    if (!peek_file(text, sizeof text, "/proc/%d/task/%d/children", getpid(), getpid()))
        spool_note("children_refused", NULL, 0);
    return python_sampling_begin() ? NULL : "this C library's threads cannot be identified";
}

/* The period varies, or a loop whose length is a multiple of it would always be caught at the same line. */
static void rest(uint64_t began_ns) {
    uint64_t worked_ns = now_ns() - began_ns, period_ns = PERIOD_NS / 2 + hash_step(0, began_ns) % PERIOD_NS;
    uint64_t rest_ns = period_ns > worked_ns ? period_ns - worked_ns : 0;
    uint64_t least_ns = REST_FOR_EACH_WORKED * (worked_ns < 2 * PERIOD_NS ? worked_ns : 2 * PERIOD_NS);
    nanosleep(&(struct timespec){0, (long)(rest_ns > least_ns ? rest_ns : least_ns)}, NULL);
}

static void *sample_until_stopped(void *unused) {
    leave_the_programs_files();
    const char *refusal = begin();
    sem_post(&begun);
    if (refusal) return spool_note("sampling_refused", refusal, 0), unused;
    bool in_python = stacks_are_pythons();
    for (uint64_t survey_ns = 0, children_ns = 0, previous_ns = 0, rounds_in_dispatch = 0; sampling;) {
        uint64_t now = now_ns();
        if (now >= survey_ns) {
            survey_ns = now + SURVEY_PERIOD_NS;
            samples_flush(now - FORGET_AFTER_NS);
            (in_python ? python_sampling_find_children : native_sampling_find_threads)();
            now = now_ns();
        }
        rounds_in_dispatch = latest_call_ns + DISPATCH_GAP_NS > now ? rounds_in_dispatch + 1 : 0;
        if (!in_python) native_sample();
        else if (!rounds_in_dispatch || rounds_in_dispatch % ROUNDS_FOR_A_DISPATCH_SAMPLE == 1) python_sample_own();
        else samples_repeat(getpid(), previous_ns, now);
        previous_ns = now;
        if (in_python && now >= children_ns) {
            children_ns = now + CHILD_PERIOD_NS;
            python_sample_children();
        }
        rest(now);
    }
    if (!in_python) native_sampling_end();
    samples_flush(UINT64_MAX);
    return unused;
}

static bool attach(void) {
    const char *setting = getenv("OVERLAPCHECK_SAMPLING");
    bool declined = (setting && strcmp(setting, "0") == 0) || getenv("OVERLAPCHECK_RACES");
    wanted = !declined && (python.layout || !stacks_are_pythons());
    if (wanted && python.layout) collections_attach();
    cores_note();
    return true;
}

static void start(void) {
    if (!wanted || joinable) return;
    collections_record(true);
    sigset_t all, before; /* the program's signals must reach its own threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    sampling = true;
    sem_init(&begun, 0, 0);
    joinable = pthread_create(&sampler, NULL, sample_until_stopped, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (joinable) pthread_setname_np(sampler, "overlapcheck");
    else spool_note("sampling_refused", "no thread could be started", 0);
    /* Or the first step would have a gap with no known cause, which in a short capture stays in every prediction. */
    if (joinable) wait_until(&begun, now_ns() + LONGEST_START_NS);
}

static void stop(void) {
    sampling = false;
    collections_record(false);
}

static void finish(void) {
    stop();
    struct timespec until = after_ns(LONGEST_JOIN_NS);
    if (joinable && pthread_timedjoin_np(sampler, NULL, &until) == 0) joinable = false;
}

HOT static void note_call(const Call *call) {
    (void)call;
    atomic_store_explicit(&latest_call_ns, now_ns(), memory_order_relaxed);
}

static void forget(void) {
    stop();
    joinable = false;
}

const Watcher sampler_watcher = {
    .attach = attach,
    .on_start = start,
    .on_stop = stop,
    .on_finish = finish,
    .on_fork = forget,
    .on_exit = note_call,
};
