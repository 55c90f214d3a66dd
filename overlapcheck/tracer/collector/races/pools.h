/* Follows the blocks that PyTorch's and CuPy's pools hand out and take back. */
#pragma once
#include <stdint.h>

/* Hooks PyTorch's allocators if they are loaded and not hooked yet. CuPy reports from Python. */
void pools_attach(void);
void pools_on_event_done(uint64_t event);
