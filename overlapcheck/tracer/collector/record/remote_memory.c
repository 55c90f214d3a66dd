/* Tells whether a launch's arguments point into host memory or another GPU's. Writes there make fences slow. */
#include "record/remote_memory.h"

#include <string.h>

#include "base/parameters.h"
#include "record/memory_owner.h"

enum { MOST_ARGUMENT_BYTES = 4096 };

static bool is_remote(uint64_t word, CUdevice device) {
    if (word >> 32 == 0 || word >> 57) return false; /* a count or a float: no mapping lies there */
    int owner = memory_owner(word);
    return owner != OWNER_NONE && owner != device;
}

/* Pointers can sit inside a struct, so every aligned word is a candidate. */
static bool holds_remote(const char *data, size_t bytes, CUdevice device) {
    for (size_t at = 0; data && at + 8 <= bytes && at < MOST_ARGUMENT_BYTES; at += 8) {
        uint64_t word;
        memcpy(&word, data + at, 8);
        if (is_remote(word, device)) return true;
    }
    return false;
}

bool launch_reaches_remote_memory(CUfunction function, void **arguments, void **extra) {
    CUdevice device = 0;
    size_t offset, bytes;
    driver.cuCtxGetDevice(&device);
    if (!arguments) {
        const char *packed = parameters_packed(extra, &bytes);
        return holds_remote(packed, bytes, device);
    }
    ParameterQuery *query = parameters_query(function);
    for (size_t index = 0; query && query(function, index, &offset, &bytes) == CUDA_SUCCESS; index++)
        if (offset % 8 == 0 && holds_remote(arguments[index], bytes, device)) return true;
    return false;
}
