#include "stacks/python_layout.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "base/spool.h"
#include "base/utf8.h"

static const PythonLayout LAYOUTS[] = {
    {10, {40, 352}, {8, ABSENT}, {24, ABSENT, 176}, {24, 32, 96, ABSENT}, {104, 112, 40, 120, ABSENT}, {48, 72}},
    {11, {48, 360}, {16, ABSENT}, {56, 8, 152}, {48, 32, 56, 69}, {112, 128, 72, 136, 184}, {48, 72}},
    {12, {48, ABSENT}, {72, 384}, {56, 0, 136}, {8, 0, 56, 70}, {112, 128, 68, 136, 192}, {40, 56}},
    {13, {640, ABSENT}, {7344, 16}, {72, ABSENT, 152}, {8, 0, 56, 70}, {112, 128, 68, 136, 200}, {40, 56}},
    {14, {816, ABSENT}, {7344, 16}, {72, ABSENT, 152}, {8, 0, 56, 74}, {112, 128, 68, 136, 208}, {40, 56}},
};

Python python;

/* From 3.13 the runtime begins with a table of its offsets, for debuggers, since a patch release may move them. */
static void read_published_offsets(PythonLayout *layout) {
    enum { INTERPRETERS_HEAD = 40, THREADS_HEAD = 72 };
    if (layout->minor < 13 || memcmp((const void *)python.runtime, "xdebugpy", 8) != 0) return;
    layout->runtime.interpreter = (int)FIELD(uint64_t, python.runtime, INTERPRETERS_HEAD) + 8; /* `main` is next */
    layout->interpreter.threads = (int)FIELD(uint64_t, python.runtime, THREADS_HEAD);
}

bool python_find(void) {
    static PythonLayout found;
    const char *(*version_text)(void) = dlsym(RTLD_DEFAULT, "Py_GetVersion");
    int (*is_running)(void) = dlsym(RTLD_DEFAULT, "Py_IsInitialized");
    if (!version_text || !is_running || !is_running()) return false;
    python.runtime = (uintptr_t)dlsym(RTLD_DEFAULT, "_PyRuntime");
    python.code_type = (uintptr_t)dlsym(RTLD_DEFAULT, "PyCode_Type");

    int major = 0, minor = 0;
    const char *text = version_text();
    sscanf(text, "%d.%d", &major, &minor);
    bool free_threaded = strstr(text, "free-threading");
    bool longer_objects = free_threaded || (minor < 13 && dlsym(RTLD_DEFAULT, "_Py_ForgetReference"));
    bool readable = major == 3 && sizeof(void *) == 8 && !longer_objects && python.runtime && python.code_type;
    for (size_t i = 0; readable && !python.layout && i < COUNT(LAYOUTS); i++) {
        if (LAYOUTS[i].minor != minor) continue;
        found = LAYOUTS[i];
        read_published_offsets(&found);
        python.layout = &found;
    }
    char version[32];
    snprintf(version, sizeof version, "%d.%d%s", major, minor, free_threaded ? "t" : "");
    spool_note("python", version, python.layout != NULL);
    return true;
}

uint64_t python_spool_characters(const void *data, uint64_t length, uint32_t width) {
    char text[2048];
    size_t used = 0;
    for (size_t i = 0; i < length && used + 4 <= sizeof text; i++) {
        uint32_t point = width == 1   ? FIELD(uint8_t, data, i)
                         : width == 2 ? FIELD(uint16_t, data, 2 * i)
                                      : FIELD(uint32_t, data, 4 * i);
        used += put_utf8(text + used, point);
    }
    return spool_bytes(text, used);
}
