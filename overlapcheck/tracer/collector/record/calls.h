/* What the host did: CUPTI's callbacks on the entry and exit of driver calls. */
#pragma once
#include "record/functions.h"

bool calls_attach(bool read_python_frames);
void calls_detach(void);
void calls_enable(bool on);
/* Switches on the callbacks of some functions outside the capture. Their calls are not recorded. */
void calls_watch(bool (*chosen)(const Function *function));
/* Brackets the collector's own CUDA calls outside a callback, so that they are not recorded. */
void calls_ignore(bool on);

/* This thread is inside a driver call. */
bool calls_in_progress(void);
bool calls_any_capturing(void);
/* The calling thread's Python or native stack, whichever this process's calls are given. */
uint64_t calls_read_stack(void);

/* Sees every recorded call, outside the call's measured time. Its own driver calls are not recorded. */
typedef struct {
    void (*on_enter)(Call *call);
    void (*on_exit)(const Call *call);
} Watcher;

void host_functions_on_enter(Call *call);
void policies_on_exit(const Call *call);
/* Records the policies that a stream already has. */
void policies_read_stream(const Call *call);
