#include "races/stepping.h"

#include <errno.h>
#include <signal.h>
#include <stddef.h>

#ifdef __x86_64__

enum { TRAP_FLAG = 0x100, MOST_PAGES = 16 }; /* a gather touches up to 16 */

static struct sigaction replaced;
static void (*after_step)(uint64_t page);
static __thread uint64_t pages[MOST_PAGES];
static __thread int page_count;

static void on_trap(int signal, siginfo_t *info, void *context) {
    int saved_errno = errno;
    (void)info;
    if (!page_count) { /* the program's own */
        sigaction(signal, &replaced, NULL);
        raise(signal);
    }
    ((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL] &= ~TRAP_FLAG;
    while (page_count) after_step(pages[--page_count]);
    errno = saved_errno;
}

bool stepping_is_possible(void) { return true; }

bool stepping_begin(ucontext_t *context, uint64_t page, void (*done)(uint64_t page)) {
    if (page_count == MOST_PAGES || sigismember(&context->uc_sigmask, SIGTRAP)) return false;
    struct sigaction ours = {.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO | SA_ONSTACK}, before;
    sigfillset(&ours.sa_mask);
    if (sigaction(SIGTRAP, &ours, &before) != 0) return false;
    if (before.sa_sigaction != on_trap) replaced = before;
    after_step = done, pages[page_count++] = page;
    context->uc_mcontext.gregs[REG_EFL] |= TRAP_FLAG;
    return true;
}

#else

bool stepping_is_possible(void) { return false; }

bool stepping_begin(ucontext_t *context, uint64_t page, void (*done)(uint64_t page)) {
    return (void)context, (void)page, (void)done, false;
}

#endif
