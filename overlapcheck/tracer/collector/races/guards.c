/* The handler is installed only while a guard is active, and a fault that is not ours gives it up at once. So the
 * program's own handler always runs as the kernel would have run it, with its own mask, stack and flags.
 */
#include "races/guards.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include "base/spool.h"
#include "races/host_uses.h"
#include "races/stepping.h"
#include "record/calls.h"
#include "stacks/stacks.h"

#define HELPER_PATIENCE_NS UINT64_C(50000000)

/* Stepping over a touch of a neighbour's bytes takes some 10 µs. One page takes up to 4096 steps. */
enum { MOST_STEPS_PER_GUARD = 4096, MOST_STEPS = 1 << 19 };

typedef enum { UNUSED, ACTIVE, LIFTED } State;

static struct {
    Guard guard;
    State state;
    uint32_t steps;
} slots[MOST_GUARDS];
static int slots_used;
static _Atomic int active;
static _Atomic uint64_t lifts;
static atomic_flag lock = ATOMIC_FLAG_INIT;
static struct sigaction replaced, first_replaced;
static bool installed, ever_installed;
static __thread bool holding;

static void acquire(void) {
    while (atomic_flag_test_and_set(&lock)) sched_yield();
    holding = true;
}

static void release(void) { holding = false, atomic_flag_clear(&lock); }

static bool protect(uint64_t first_page, uint64_t end_page, int protection) {
    return first_page >= end_page || mprotect((void *)first_page, end_page - first_page, protection) == 0;
}

/* Gives the pages the strictest protection that any active guard asks for. */
static void reapply(const Guard *range, bool downloads_only) {
    for (int download = downloads_only; download < 2; download++) {
        for (int i = 0; i < slots_used; i++) {
            const Guard *other = &slots[i].guard;
            if (slots[i].state != ACTIVE || other->download != download) continue;
            protect(other->first_page > range->first_page ? other->first_page : range->first_page,
                    other->end_page < range->end_page ? other->end_page : range->end_page,
                    download ? PROT_NONE : PROT_READ);
        }
    }
}

typedef bool Chooser(int number, const void *how);

static void lift(Chooser *chosen, const void *how) {
    GuardSet lifted = {{0}};
    for (int i = 0; i < slots_used; i++) {
        if (slots[i].state != ACTIVE || !chosen(i, how)) continue;
        slots[i].state = LIFTED, lifts++;
        active--;
        lifted.words[i / 64] |= UINT64_C(1) << i % 64;
        protect(slots[i].guard.first_page, slots[i].guard.end_page, PROT_READ | PROT_WRITE);
    }
    for (int i = 0; i < slots_used && active; i++)
        if (lifted.words[i / 64] >> i % 64 & 1) reapply(&slots[i].guard, false);
}

typedef struct {
    uint64_t address;
    bool written;
} Touch;

static bool any(int number, const void *unused) { return (void)number, (void)unused, true; }

static bool in_set(int number, const void *set) {
    return ((const GuardSet *)set)->words[number / 64] >> number % 64 & 1;
}

static bool forbids(int number, const void *how) {
    const Guard *guard = &slots[number].guard;
    const Touch *touch = how;
    bool inside = touch->address >= guard->first_page && touch->address < guard->end_page;
    return inside && (touch->written || guard->download);
}

static void on_fault(int signal, siginfo_t *info, void *context);

static bool is_ours(const struct sigaction *action) {
    return action->sa_flags & SA_SIGINFO && action->sa_sigaction == on_fault;
}

static void install(void) {
    struct sigaction ours = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK}, before;
    sigfillset(&ours.sa_mask);
    sigaction(SIGSEGV, &ours, &before);
    if (!is_ours(&before)) replaced = before;
    if (!ever_installed) first_replaced = before;
    installed = ever_installed = true;
}

static void uninstall(void) {
    struct sigaction current;
    if (installed && sigaction(SIGSEGV, NULL, &current) == 0 && is_ours(&current)) sigaction(SIGSEGV, &replaced, NULL);
    installed = false;
}

/* Off x86-64 a touch of readable pages is a write, and any other counts as a read. */
static bool is_write(uint64_t address, const ucontext_t *context) {
#ifdef __x86_64__
    if (context->uc_mcontext.gregs[REG_ERR] & 2) return true;
#endif
    (void)context;
    for (int i = 0; i < slots_used; i++)
        if (slots[i].state == ACTIVE && forbids(i, &(Touch){address, false})) return false;
    return true;
}

/* Of the guards that forbid the touch, one whose own bytes it hits comes first. */
static const Guard *broken_by(const Touch *touch) {
    const Guard *found = NULL;
    for (int i = 0; i < slots_used; i++) {
        if (slots[i].state != ACTIVE || !forbids(i, touch)) continue;
        found = &slots[i].guard;
        if (found->start <= touch->address && touch->address < found->end) break;
    }
    return found;
}

static void write_touch(const Touch *touch, uint64_t stack) {
    AccessRecord record = {.time_ns = now_ns(),
                           .address = touch->address,
                           .bytes = 1,
                           .rows = 1,
                           .stack = stack,
                           .tid = spool_thread(),
                           .written = touch->written};
    SPOOL(record);
}

/* Lifts the guards that stand in the way of a touch of other bytes, and says that their copies go unchecked. */
static void give_way(const Touch *touch) {
    for (int i = 0; i < slots_used; i++) {
        AccessRecord record = {
            .time_ns = now_ns(), .correlation = slots[i].guard.correlation, .unseen = UNSEEN_HOST_SIDE};
        if (slots[i].state == ACTIVE && forbids(i, touch)) SPOOL(record);
    }
    lift(forbids, touch);
}

static void protect_again(uint64_t page) {
    acquire();
    reapply(&(Guard){.first_page = page, .end_page = page + (uint64_t)getpagesize()}, false);
    release();
}

static void let_neighbour_pass(const Touch *touch, ucontext_t *context) {
    static uint32_t steps;
    uint64_t page_bytes = (uint64_t)getpagesize(), page = touch->address & -page_bytes;
    bool affordable = ++steps < MOST_STEPS;
    for (int i = 0; i < slots_used; i++)
        if (slots[i].state == ACTIVE && forbids(i, touch)) affordable &= ++slots[i].steps <= MOST_STEPS_PER_GUARD;
    if (affordable && stepping_begin(context, page, protect_again))
        protect(page, page + page_bytes, PROT_READ | PROT_WRITE);
    else give_way(touch);
}

/* A parallel loop's helper threads have no source line. The thread that started the loop is about to trap too. */
static void let_others_go_first(const Touch *touch) {
    for (uint64_t until_ns = now_ns() + HELPER_PATIENCE_NS; broken_by(touch) && now_ns() < until_ns; acquire()) {
        release();
        nanosleep(&(struct timespec){0, 200000}, NULL);
    }
}

/* The trap is synchronous and in the program's own code, so this thread holds none of the spool's locks. */
static bool record_touch(uint64_t address, ucontext_t *context) {
    Touch touch = {address, is_write(address, context)};
    const Guard *guard = broken_by(&touch);
    if (!guard) return false;
    if (guard->shared && (address < guard->start || address >= guard->end))
        return let_neighbour_pass(&touch, context), true;
    bool by_driver = calls_in_progress();
    release();
    uint64_t stack = by_driver ? 0 : stacks_read();
    acquire();
    if (!stack && !by_driver) let_others_go_first(&touch);
    guard = broken_by(&touch);
    bool counts = guard && !by_driver && address < guard->end;
    if (counts) write_touch(&touch, stack);
    /* A few bytes can be a flag, from which the host learns that other copies are done. */
    bool is_flag = counts && guard->shared && guard->download && guard->end - guard->start <= sizeof(uint64_t);
    lift(is_flag ? any : forbids, &touch);
    return true;
}

void guards_before_system_call(uint64_t address, uint64_t bytes, bool written) {
    if (!active || holding || !bytes) return;
    int saved_errno = errno;
    Touch hit = {0, written};
    acquire();
    for (int i = 0; i < slots_used; i++) {
        const Guard *guard = &slots[i].guard;
        Touch first = {address > guard->first_page ? address : guard->first_page, written};
        if (slots[i].state != ACTIVE || first.address - address >= bytes || !forbids(i, &first)) continue;
        uint64_t own = address > guard->start ? address : guard->start;
        if (own < guard->end && own - address < bytes) hit.address = own, lift(forbids, &first);
        else give_way(&first);
    }
    release();
    if (hit.address && !calls_in_progress()) write_touch(&hit, stacks_read());
    errno = saved_errno;
}

static void on_fault(int signal, siginfo_t *info, void *context) {
    static __thread uint64_t lifts_seen;
    int saved_errno = errno;
    bool sent = info->si_code <= 0, nested = holding;
    if (!nested) acquire();
    /* Another thread may have lifted the guard since this one trapped, so the instruction gets another try. */
    bool ours = !sent && (record_touch((uintptr_t)info->si_addr, context) || lifts_seen != lifts);
    lifts_seen = lifts;
    if (!ours) {
        lift(any, NULL);
        /* Reached while not installed, this is a link in the chain of a handler that was installed over it. */
        sigaction(SIGSEGV, installed ? &replaced : &first_replaced, NULL);
        installed = false;
        if (sent) raise(signal);
    }
    if (!nested) release();
    errno = saved_errno;
}

int guards_add(Guard guard) {
    acquire();
    int number = 0;
    while (number < slots_used && slots[number].state != UNUSED) number++;
    if (number < MOST_GUARDS) install();
    if (number < MOST_GUARDS && protect(guard.first_page, guard.end_page, guard.download ? PROT_NONE : PROT_READ)) {
        if (!guard.download) reapply(&guard, true);
        slots[number].guard = guard, slots[number].state = ACTIVE, slots[number].steps = 0, active++;
        if (number == slots_used) slots_used++;
    } else {
        number = -1;
    }
    release();
    return number;
}

/* Watches the pages unless another copy of them is under way, or a later one is done as well. */
static void watch_if_last(int number) {
    const Guard *guard = &slots[number].guard;
    for (int i = 0; i < slots_used; i++) {
        const Guard *other = &slots[i].guard;
        bool overlaps = i != number && other->end > guard->start && other->start < guard->end;
        bool later = slots[i].state == LIFTED && other->correlation > guard->correlation;
        if (overlaps && (slots[i].state == ACTIVE || later)) return;
    }
    host_uses_watch(guard);
}

void guards_release(const GuardSet *released, bool awaited) {
    acquire();
    lift(in_set, released);
    for (int i = 0; i < slots_used && awaited; i++)
        if (in_set(i, released) && slots[i].guard.watchable) watch_if_last(i);
    for (int i = 0; i < slots_used; i++)
        if (in_set(i, released)) slots[i].state = UNUSED;
    while (slots_used && slots[slots_used - 1].state == UNUSED) slots_used--;
    if (!active) uninstall();
    release();
}

GuardSet guards_within(uint64_t address, uint64_t bytes) {
    GuardSet found = {{0}};
    acquire();
    for (int i = 0; i < slots_used; i++)
        if (slots[i].state != UNUSED && slots[i].guard.end > address && slots[i].guard.start < address + bytes)
            found.words[i / 64] |= UINT64_C(1) << i % 64;
    release();
    return found;
}

void guards_forget_parent(void) {
    atomic_flag_clear(&lock);
    lift(any, NULL);
    uninstall();
}
