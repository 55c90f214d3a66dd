#include "stacks/tasks.h"

#include <dirent.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/spool.h"
#include "stacks/peek.h"

enum { MOST_THREADS = 1024 };

static ThreadState state_in_call(long number, uintptr_t first_argument) {
    switch (number) {
    case SYS_futex:
    case SYS_nanosleep:
    case SYS_clock_nanosleep:
    case SYS_restart_syscall:
    case SYS_wait4:
    case SYS_waitid:
    case SYS_rt_sigtimedwait:
    case SYS_rt_sigsuspend:
    case SYS_semtimedop:
    case SYS_flock:
    case SYS_ioctl: return THREAD_SLEEPING; /* the last is the CUDA driver's way into the kernel */
#ifdef SYS_select
    case SYS_pause: return THREAD_SLEEPING;
    case SYS_select:
#endif
    case SYS_pselect6:
        return first_argument ? THREAD_IO : THREAD_SLEEPING; /* Python 3.10 sleeps by selecting nothing */
    case SYS_mmap:
    case SYS_munmap:
    case SYS_mprotect:
    case SYS_madvise:
    case SYS_brk:
    case SYS_clone: return THREAD_RUNNING; /* the kernel works for it */
    default: return THREAD_IO;             /* -1, a page fault, is too */
    }
}

/* Sandboxes have no `syscall` file, and there the reason for a wait is unknown. */
static bool read_status_letter(pid_t pid, pid_t tid, Task *task) {
    char text[128];
    const char *name_end = peek_file(text, sizeof text, "/proc/%d/task/%d/stat", pid, tid) ? strrchr(text, ')') : NULL;
    if (!name_end || !name_end[1] || name_end[2] == 'Z') return false;
    task->state = name_end[2] == 'R' ? THREAD_RUNNING : name_end[2] == 'D' ? THREAD_IO : THREAD_SLEEPING;
    return true;
}

bool task_read(pid_t pid, pid_t tid, Task *task) {
    char text[256], *next;
    *task = (Task){.state = THREAD_RUNNING};
    if (!peek_file(text, sizeof text, "/proc/%d/task/%d/syscall", pid, tid)) return read_status_letter(pid, tid, task);
    if (text[0] == 'r') return true;
    /* The call's number, its six arguments unless that is -1, the stack pointer and the instruction. */
    long number = strtol(text, &next, 10);
    uintptr_t words[8];
    size_t count = number < 0 ? 2 : COUNT(words);
    for (size_t i = 0; i < count; i++) words[i] = strtoull(next, &next, 16);
    *task =
        (Task){state_in_call(number, words[0]), number == SYS_futex ? words[0] : 0, words[count - 2], words[count - 1]};
    return true;
}

static uint64_t read_clock(clockid_t clock) {
    struct timespec time;
    return clock_gettime(clock, &time) == 0 ? (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec : 0;
}

uint64_t task_thread_time_ns(pid_t tid) { return read_clock(task_thread_clock(tid)); }

uint64_t task_process_time_ns(pid_t pid) {
    clockid_t clock;
    return clock_getcpuclockid(pid, &clock) == 0 ? read_clock(clock) : 0;
}

size_t tasks_list_threads(pid_t pid, pid_t *tids, size_t most) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/task", pid);
    DIR *folder = opendir(path);
    size_t count = 0;
    for (struct dirent *entry; folder && count < most && (entry = readdir(folder));)
        if ((tids[count] = atoi(entry->d_name)) > 0) count++;
    if (folder) closedir(folder);
    return count;
}

static size_t list_children(pid_t parent, pid_t *pids, size_t most) {
    pid_t tids[MOST_THREADS];
    size_t threads = tasks_list_threads(parent, tids, COUNT(tids)), count = 0;
    for (size_t i = 0; i < threads; i++) {
        char text[4096], *next = text;
        peek_file(text, sizeof text, "/proc/%d/task/%d/children", parent, tids[i]);
        while (count < most && (pids[count] = (pid_t)strtol(next, &next, 10)) > 0) count++;
    }
    return count;
}

size_t tasks_list_descendants(pid_t *pids, size_t most) {
    size_t count = list_children(getpid(), pids, most);
    for (size_t i = 0; i < count && count < most; i++) count += list_children(pids[i], pids + count, most - count);
    return count;
}

void tasks_visit_mappings(pid_t pid, bool (*visit)(const Mapping *mapping, void *data), void *data) {
    char line[PATH_MAX + 128];
    snprintf(line, sizeof line, "/proc/%d/maps", pid);
    FILE *maps = fopen(line, "re");
    if (!maps) return;
    for (bool more = true; more && fgets(line, sizeof line, maps);) {
        line[strcspn(line, "\n")] = 0;
        Mapping mapping = {.path = strchr(line, '/') ? strchr(line, '/') : strstr(line, "[vdso]")};
        if (mapping.path && sscanf(line, "%" SCNxPTR "-%" SCNxPTR " %*s %" SCNxPTR, &mapping.start, &mapping.end,
                                   &mapping.file_offset) == 3)
            more = visit(&mapping, data);
    }
    fclose(maps);
}
