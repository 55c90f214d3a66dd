#include "base/libraries.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/spool.h"

struct Cupti cupti;
struct Driver driver;

static bool load_driver(int *version) {
    void *library = dlopen("libcuda.so.1", RTLD_LAZY);
    if (!library) return false;
#define LOAD_FROM_DRIVER(function) if (!(driver.function = dlsym(library, #function))) return false;
    DRIVER_FUNCTIONS(LOAD_FROM_DRIVER)
    return driver.cuDriverGetVersion(version) == CUDA_SUCCESS;
}

static bool load_cupti(const char *path, int flags, int driver_version) {
    void *library = dlopen(path, RTLD_LAZY | flags);
    if (!library) return false;
#define LOAD_FROM_CUPTI(function) if (!(cupti.function = dlsym(library, #function))) return false;
    CUPTI_FUNCTIONS(LOAD_FROM_CUPTI)
    /* CUPTI 12 counts its versions from 18. From 13 on they read like 130001. */
    uint32_t version = 0;
    cupti.cuptiGetVersion(&version);
    int major = version >= 10000 ? (int)version / 10000 : version >= 18 ? 12 : 11;
    if (major < 12 || major > 13 || major > driver_version / 1000) return false;
    spool_note("cupti", path, version);
    return true;
}

bool libraries_load(const char *paths) {
    int driver_version = 0;
    if (!load_driver(&driver_version)) {
        spool_note("failure", "the NVIDIA driver is missing or older than CUDA 12", 0);
        return false;
    }
    /* Two copies of CUPTI in one process would compete for the driver's hooks. */
    if (load_cupti("libcupti.so.13", RTLD_NOLOAD, driver_version)) return true;
    if (load_cupti("libcupti.so.12", RTLD_NOLOAD, driver_version)) return true;
    for (const char *next = paths ? paths : ""; *next; next += *next == ':') {
        char path[PATH_MAX];
        size_t length = strcspn(next, ":");
        snprintf(path, sizeof path, "%.*s", (int)length, next);
        if (length && load_cupti(path, 0, driver_version)) return true;
        next += length;
    }
    spool_note("failure", "no CUPTI library suits this driver", 0);
    return false;
}

bool cupti_succeeded(CUptiResult result, const char *step) {
    if (result == CUPTI_SUCCESS) return true;
    const char *name = "an unknown error";
    char text[256];
    cupti.cuptiGetResultString(result, &name);
    snprintf(text, sizeof text, "%s failed with %s", step, name);
    spool_note("failure", text, result);
    return false;
}
