/* Writes sampled stacks as a tree, and a thread's samples as runs of equal ones. For the sampler's thread alone. */
#pragma once
#include <stdbool.h>
#include <sys/types.h>

#include "base/records.h"

typedef struct {
    uint64_t node; /* the innermost frame; 0 if the stack could not be read */
    ThreadState state;
    bool holds_gil;
} Sample;

typedef struct {
    pid_t pid, tid;
    Sample latest;
    uint64_t start_ns, seen_ns; /* when the run of `latest` began, and when it was last seen; 0 before the first */
    uint64_t used_ns;           /* the thread's processor time then */
} SampledThread;

/* The id of a frame under its caller, which is 0 for the outermost. */
uint64_t samples_node(uint64_t parent, uint64_t file, uint64_t function, int64_t position, bool native);

/* Null when the table is full. */
SampledThread *samples_thread(pid_t pid, pid_t tid);
/* True if the thread was waiting and has used no processor time since. Its run is then extended to `now`. */
bool samples_still_waits(SampledThread *thread, uint64_t used_ns, uint64_t now);
void samples_add(SampledThread *thread, Sample sample, uint64_t now);
/* Takes the threads that were seen at or after `since_ns` to do the same still. */
void samples_repeat(pid_t pid, uint64_t since_ns, uint64_t now);
/* Extends the runs of a process that has not run. False if one of its threads was not waiting. */
bool samples_extend_process(pid_t pid, uint64_t now);
/* Writes the open runs, so that a killed program keeps them, and forgets the threads not seen since `alive_ns`. */
void samples_flush(uint64_t alive_ns);
