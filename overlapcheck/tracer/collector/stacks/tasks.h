/* What /proc says of threads and processes. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#include "base/records.h"

typedef struct {
    ThreadState state;
    uintptr_t futex;                      /* the address that it sleeps on, if any */
    uintptr_t stack_pointer, instruction; /* of a blocked thread, where the kernel tells */
} Task;

/* False once the thread has ended. */
bool task_read(pid_t pid, pid_t tid, Task *task);
/* The processor time used so far by a thread of this process, or by another process; 0 if unknown. */
uint64_t task_thread_time_ns(pid_t tid);
uint64_t task_process_time_ns(pid_t pid);

size_t tasks_list_threads(pid_t pid, pid_t *tids, size_t most);
/* Children first, then theirs. */
size_t tasks_list_descendants(pid_t *pids, size_t most);

typedef struct {
    uintptr_t start, end, file_offset;
    const char *path;
} Mapping;

/* Visits a process's mapped files in the order of their addresses, until `visit` returns false. */
void tasks_visit_mappings(pid_t pid, bool (*visit)(const Mapping *mapping, void *data), void *data);

/* Linux's encoding of a thread's processor clock, which libc offers only for a pthread_t. */
static inline clockid_t task_thread_clock(pid_t tid) { return (clockid_t)(~(unsigned)tid << 3 | 6); }
