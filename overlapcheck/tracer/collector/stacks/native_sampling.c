/* The kernel tells where a blocked thread stands, so that thread is never disturbed. A running thread's registers are
 * known only to itself: a timer on its own processor time has it copy them, and the top of its stack, in a handler.
 *
 * From Linux 5.10 on x86-64, such a timer's signal is raised only as the thread returns to user mode, and is handled
 * there and then. It cannot find the thread in a system call, so it interrupts none. On older kernels it could, and
 * there no timer is set. SIGURG is used because it is ignored by default: a stray one after exec does no harm.
 */
#include "stacks/native_sampling.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <ucontext.h>
#include <unistd.h>

#include "base/spool.h"
#include "stacks/peek.h"
#include "stacks/samples.h"
#include "stacks/tasks.h"
#include "stacks/unwinding.h"

#ifdef __x86_64__

enum { MOST_THREADS = 128, SIGNAL = SIGURG, TIMER_PERIOD_NS = 1000000, NO_TIMER = -1 };

typedef struct {
    pid_t tid; /* 0 in a free slot */
    int timer;
    bool listed;
    atomic_bool filled; /* the handler sets it and the sampler clears it; the rest belongs to whose turn it is */
    uint64_t time_ns;
    StackCopy copy;
} Slot;

static Slot slots[MOST_THREADS];
static bool may_signal;

static void copy_own_stack(int signal, siginfo_t *information, void *context) {
    unsigned index = (unsigned)information->si_value.sival_int;
    (void)signal;
    if (information->si_code != SI_TIMER || index >= MOST_THREADS || slots[index].filled) return;
    int saved_errno = errno;
    Slot *slot = &slots[index];
    const greg_t *saved = ((const ucontext_t *)context)->uc_mcontext.gregs;
    Registers registers = {(uintptr_t)saved[REG_RIP], (uintptr_t)saved[REG_RSP], (uintptr_t)saved[REG_RBP]};
    /* A function may keep data just below the stack pointer, and its epilogue leaves the saved registers there. */
    uintptr_t start = registers.stack - RED_ZONE_BYTES;
    struct iovec into = {slot->copy.content, sizeof slot->copy.content}, from = {(void *)start, into.iov_len};
    long copied = syscall(SYS_process_vm_readv, getpid(), &into, 1, &from, 1, 0); /* it stops at the stack's end */
    slot->copy.registers = registers, slot->copy.start = start, slot->copy.bytes = copied > 0 ? (size_t)copied : 0;
    slot->time_ns = now_ns();
    slot->filled = true;
    errno = saved_errno;
}

static bool handler_is_ours(void) {
    struct sigaction current;
    return sigaction(SIGNAL, NULL, &current) == 0 && current.sa_sigaction == copy_own_stack;
}

static const char *install_handler(void) {
    struct utsname system;
    struct sigaction current, ours = {.sa_sigaction = copy_own_stack, .sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK};
    int major = 0, minor = 0;
    if (uname(&system) == 0) sscanf(system.release, "%d.%d", &major, &minor);
    if (major * 1000 + minor < 5010) return "that needs Linux 5.10";
    if (handler_is_ours()) return NULL;
    sigfillset(&ours.sa_mask);
    bool unused = sigaction(SIGNAL, NULL, &current) == 0 && current.sa_handler == SIG_DFL;
    return unused && sigaction(SIGNAL, &ours, NULL) == 0 ? NULL : "the program uses SIGURG";
}

const char *native_sampling_begin(void) {
    const char *refusal = install_handler();
    may_signal = !refusal;
    if (refusal) spool_note("running_refused", refusal, 0);
    unwinding_reset();
    return NULL;
}

static void remove_timer(Slot *slot) {
    if (slot->timer != NO_TIMER) syscall(SYS_timer_delete, slot->timer);
    slot->timer = NO_TIMER;
}

/* The system calls are made directly because older C libraries keep their wrappers in librt. */
static void set_timer(Slot *slot) {
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGNAL};
    struct itimerspec period = {{0, TIMER_PERIOD_NS}, {0, TIMER_PERIOD_NS}};
    event.sigev_value.sival_int = (int)(slot - slots), event._sigev_un._tid = slot->tid;
    if (syscall(SYS_timer_create, task_thread_clock(slot->tid), &event, &slot->timer) != 0) slot->timer = NO_TIMER;
    else syscall(SYS_timer_settime, slot->timer, 0, &period, NULL);
}

/* A signal that stayed pending would end a later sigwait or ppoll. */
static bool takes_signal(pid_t tid) {
    char status[4096];
    const char *mask =
        peek_file(status, sizeof status, "/proc/self/task/%d/status", tid) ? strstr(status, "SigBlk:") : 0;
    return mask && !(strtoull(mask + strlen("SigBlk:"), NULL, 16) >> (SIGNAL - 1) & 1);
}

static bool is_the_programs(pid_t tid) {
    char name[32];
    return peek_file(name, sizeof name, "/proc/self/task/%d/comm", tid) && strcmp(name, "overlapcheck\n") != 0 &&
           strcmp(name, "cuda-EvtHandlr\n") != 0 && strncmp(name, "cuda0000", 8) != 0;
}

static Slot *slot_of(pid_t tid) {
    for (Slot *slot = slots; slot < slots + MOST_THREADS; slot++)
        if (slot->tid == tid) return slot;
    return NULL;
}

static void free_unlisted(void) {
    for (Slot *slot = slots; slot < slots + MOST_THREADS; slot++) {
        if (slot->tid && !slot->listed) remove_timer(slot), slot->tid = 0;
        slot->listed = false;
    }
}

void native_sampling_find_threads(void) {
    pid_t tids[8 * MOST_THREADS];
    size_t count = tasks_list_threads(getpid(), tids, COUNT(tids));
    /* Lightning sets every signal back to its default after a fit, which leaves ours free to take again. */
    const char *refusal = may_signal && !handler_is_ours() ? install_handler() : NULL;
    if (refusal) {
        may_signal = false;
        spool_note("running_refused", refusal, 0);
    }
    for (size_t i = 0; i < count; i++) {
        Slot *slot = slot_of(tids[i]);
        if (!slot && is_the_programs(tids[i]) && (slot = slot_of(0)))
            slot->tid = tids[i], slot->timer = NO_TIMER, slot->filled = false;
        if (!slot) continue;
        slot->listed = true;
        if (!may_signal || !takes_signal(slot->tid)) remove_timer(slot);
        else if (slot->timer == NO_TIMER) set_timer(slot);
    }
    free_unlisted();
}

static void sample_thread(Slot *slot, pid_t pid) {
    SampledThread *thread = samples_thread(pid, slot->tid);
    if (!thread) return;
    peek_begin(pid);
    if (slot->filled) {
        uint64_t node = unwind(slot->copy.registers, &slot->copy);
        samples_add(thread, (Sample){node, THREAD_RUNNING, false}, slot->time_ns);
        slot->filled = false;
    }
    Task task;
    uint64_t now = now_ns();
    if (samples_still_waits(thread, task_thread_time_ns(slot->tid), now) || !task_read(pid, slot->tid, &task)) return;
    if (task.instruction) {
        uint64_t node = unwind((Registers){task.instruction, task.stack_pointer, 0}, NULL);
        bool torn = task_thread_time_ns(slot->tid) != thread->used_ns; /* it woke meanwhile */
        if (!torn) samples_add(thread, (Sample){node, task.state, false}, now);
    } else if (slot->timer == NO_TIMER || task.state != THREAD_RUNNING) {
        samples_add(thread, (Sample){0, task.state, false}, now);
    } else {
        thread->used_ns = 0; /* its timer will say where it runs */
    }
}

void native_sample(void) {
    pid_t pid = getpid();
    for (Slot *slot = slots; slot < slots + MOST_THREADS; slot++)
        if (slot->tid) sample_thread(slot, pid);
}

/* The handler stays, since a signal may be on its way. */
void native_sampling_end(void) { free_unlisted(); }

#else

const char *native_sampling_begin(void) { return "native stacks are sampled on x86-64 only"; }
void native_sampling_find_threads(void) {}
void native_sample(void) {}
void native_sampling_end(void) {}

#endif
