/* Observes one launch: gives its kernels an empty access map, and reads the map when they have ended. */
#pragma once
#include "races/footprints.h"
#include "races/sanitizer.h"

/* Needs `exclusive_enter`. False if the GPU has no room for a map. */
bool observer_begin(const Call *call);
/* As any patched kernel starts. It gets the map if this thread is observing, and marks it under `tag`. */
void observer_on_kernel(const SanitizerLaunch *kernel, uint32_t tag);
/* Waits for the launch if it was `executed`. Says what the footprint lacks, if anything. */
Unseen observer_end(const Call *call, bool executed, Footprint *footprint);
void observer_forget_context(CUcontext context);
