#include "base/libraries.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/spool.h"

struct Cupti cupti;
struct Driver driver;
static int driver_version;

#define LOAD(table, function) (table.function = dlsym(library, #function))
#define LOAD_OPTIONAL(function) LOAD(driver, function);
#define AND_FROM_DRIVER(function) &&LOAD(driver, function)
#define AND_FROM_CUPTI(function) &&LOAD(cupti, function)

bool libraries_load_driver(void) {
    void *library = dlopen("libcuda.so.1", RTLD_LAZY);
    bool loaded = library DRIVER_FUNCTIONS(AND_FROM_DRIVER);
    if (!loaded || driver.cuDriverGetVersion(&driver_version) != CUDA_SUCCESS) {
        spool_note("failure", "the NVIDIA driver is missing or older than CUDA 12", 0);
        return false;
    }
    OPTIONAL_DRIVER_FUNCTIONS(LOAD_OPTIONAL)
    OBSERVING_DRIVER_FUNCTIONS(LOAD_OPTIONAL)
    return true;
}

int libraries_driver_major(void) { return driver_version / 1000; }

bool libraries_try_each(const char *paths, bool (*load)(const char *path)) {
    for (const char *next = paths ? paths : ""; *next; next += *next == ':') {
        char path[PATH_MAX];
        size_t length = strcspn(next, ":");
        snprintf(path, sizeof path, "%.*s", (int)length, next);
        if (length && load(path)) return true;
        next += length;
    }
    return false;
}

static bool open_cupti(const char *path, int flags) {
    void *library = dlopen(path, RTLD_LAZY | flags);
    bool loaded = library CUPTI_FUNCTIONS(AND_FROM_CUPTI);
    if (!loaded) return false;
    /* CUPTI 12 counts its versions from 18. From 13 on they read like 130001. */
    uint32_t version = 0;
    cupti.cuptiGetVersion(&version);
    int major = version >= 10000 ? (int)version / 10000 : version >= 18 ? 12 : 11;
    if (major < 12 || major > 13 || major > libraries_driver_major()) return false;
    spool_note("cupti", path, version);
    return true;
}

static bool load_cupti(const char *path) { return open_cupti(path, 0); }

bool libraries_load_cupti(const char *paths) {
    /* Two copies of CUPTI in one process would compete for the driver's hooks. */
    if (open_cupti("libcupti.so.13", RTLD_NOLOAD) || open_cupti("libcupti.so.12", RTLD_NOLOAD)) return true;
    if (libraries_try_each(paths, load_cupti)) return true;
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
