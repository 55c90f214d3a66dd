/* What the host did: records each driver call that the source reports, and shows it to the watchers. */
#pragma once
#include "record/functions.h"

/* The entry or the exit of a call, as its source reports it. */
typedef struct {
    const Function *function;
    const char *name;          /* in full, as in cuLaunchKernel_ptsz */
    _Atomic uint64_t *name_id; /* where the source keeps that name's id in the spool; 0 at first */
    bool entering;
    const void *parameters;
    CUresult result; /* at exit */
    CUcontext context;
    uint32_t context_id, correlation;
} Callback;

void calls_on_callback(const Callback *callback);
/* For a runtime call, which is recorded only if it fails without reaching the driver. It has no `function`. */
void calls_on_runtime_callback(const Callback *callback);
/* A source calls the first before it switches its callbacks on or off, and the second after. */
void calls_set_recording(bool on);
void calls_forget_unfinished(void);

/* Brackets the collector's own CUDA calls outside a callback, so that they are not recorded. Returns how it was. */
bool calls_ignore(bool on);
bool calls_are_ignored(void);
/* This thread is inside a driver call. */
bool calls_in_progress(void);
bool calls_any_capturing(void);
