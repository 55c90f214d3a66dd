/* Compares memory on the GPU before and after one launch, which runs alone meanwhile. */
#pragma once
#include "record/functions.h"

enum { MOST_REGIONS = 4096 };

typedef struct {
    uint64_t address, bytes;
    bool compared;
    Change change;
} Region;

void probe_configure(const char *ptx_path);
void probe_forget_context(CUcontext context);
/* Waits for the GPU's earlier work and remembers the regions. Either way, `exclusive_leave` must follow. */
bool probe_before(const Call *call, Region *regions, size_t count);
/* Waits for the launch and fills in what changed. */
bool probe_after(const Call *call, Region *regions, size_t count);
