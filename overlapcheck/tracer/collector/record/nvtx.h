/* Receives NVTX ranges. CUPTI's own NVTX injection loses the default domain of the `nvtx` Python package. */
#pragma once
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
#include <stdbool.h>

/* Points one module's NVTX functions at the collector. */
bool nvtx_install(const NvtxExportTableCallbacks *module);
/* Installs in modules that first used NVTX before the collector was there, and so found no tool. */
void nvtx_adopt_modules(void);
