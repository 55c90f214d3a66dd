/* Reads the calling thread's Python frames without the GIL.
 *
 * A thread's frames cannot change while it is inside a CUDA call, and they keep their code objects alive. Nothing here
 * allocates an object or touches a reference count. The traced Python may be any version, so its structures are read
 * by offset: these are fixed within a minor version on 64-bit builds.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "base/spool.h"
#include "base/utf8.h"
#include "stacks/stacks.h"

enum { DEEPEST = 256, ABSENT = -1, OWNED_BY_C_STACK = 3, TEXT_LENGTH = 16, TEXT_STATE = 32 };

typedef struct {
    int minor;
    int thread_frame, cframe_frame; /* the current frame, in 3.11 and 3.12 behind a _PyCFrame */
    int previous, code, instruction, owner;
    int file, name, first_line, bytecode; /* 3.10 has an instruction's index instead of its address */
    int ascii_data, wide_data;
} Layout;

static const Layout LAYOUTS[] = {
    {10, 24, ABSENT, 24, 32, 96, ABSENT, 104, 112, 40, ABSENT, 48, 72},
    {11, 56, 8, 48, 32, 56, 69, 112, 128, 72, 184, 48, 72},
    {12, 56, 0, 8, 0, 56, 70, 112, 128, 68, 192, 40, 56},
    {13, 72, ABSENT, 8, 0, 56, 70, 112, 128, 68, 200, 40, 56},
};

static const Layout *layout;
static void *(*this_thread)(void);
static int (*line_of)(const void *code, int byte_offset);
static int (*is_running)(void);
static const void *code_type;

#define FIELD(type, object, offset) (*(type const *)((const char *)(object) + (offset)))

bool python_find(void) {
    const char *(*version_text)(void) = dlsym(RTLD_DEFAULT, "Py_GetVersion");
    is_running = dlsym(RTLD_DEFAULT, "Py_IsInitialized");
    if (!version_text || !is_running || !is_running()) return false;
    this_thread = dlsym(RTLD_DEFAULT, "PyGILState_GetThisThreadState");
    line_of = dlsym(RTLD_DEFAULT, "PyCode_Addr2Line");
    code_type = dlsym(RTLD_DEFAULT, "PyCode_Type");

    int major = 0, minor = 0;
    const char *text = version_text();
    sscanf(text, "%d.%d", &major, &minor);
    bool free_threaded = strstr(text, "free-threading");
    bool longer_objects = free_threaded || (minor < 13 && dlsym(RTLD_DEFAULT, "_Py_ForgetReference"));
    if (major == 3 && sizeof(void *) == 8 && !longer_objects && this_thread && line_of && code_type)
        for (size_t i = 0; i < COUNT(LAYOUTS); i++)
            if (LAYOUTS[i].minor == minor) layout = &LAYOUTS[i];
    char version[32];
    snprintf(version, sizeof version, "%d.%d%s", major, minor, free_threaded ? "t" : "");
    spool_note("python", version, layout != NULL);
    return true;
}

void python_at_exit(void (*handler)(void)) {
    int (*at_exit)(void (*)(void)) = dlsym(RTLD_DEFAULT, "Py_AtExit");
    if (at_exit && is_running && is_running()) at_exit(handler);
}

static uint64_t spool_string(const void *string) {
    uint32_t state = FIELD(uint32_t, string, TEXT_STATE), width = state >> 2 & 7;
    size_t length = FIELD(size_t, string, TEXT_LENGTH), used = 0;
    if (!(state >> 5 & 1)) return spool_text("?"); /* a subclass of str keeps its characters elsewhere */
    if (state >> 6 & 1) return spool_bytes((const char *)string + layout->ascii_data, length);
    const void *data = (const char *)string + layout->wide_data;
    char text[2048];
    for (size_t i = 0; i < length && used + 4 <= sizeof text; i++) {
        uint32_t point = width == 1   ? FIELD(uint8_t, data, i)
                         : width == 2 ? FIELD(uint16_t, data, 2 * i)
                                      : FIELD(uint32_t, data, 4 * i);
        used += put_utf8(text + used, point);
    }
    return spool_bytes(text, used);
}

uint64_t python_stack(void) {
    const void *thread = layout && is_running() ? this_thread() : NULL;
    const void *frame = thread ? FIELD(void *, thread, layout->thread_frame) : NULL;
    if (frame && layout->cframe_frame != ABSENT) frame = FIELD(void *, frame, layout->cframe_frame);

    struct {
        const void *code;
        int offset;
    } frames[DEEPEST];
    uint32_t depth = 0;
    uint64_t id = 0;
    for (; frame && depth < DEEPEST; frame = FIELD(void *, frame, layout->previous)) {
        if (layout->owner != ABSENT && FIELD(char, frame, layout->owner) == OWNED_BY_C_STACK) continue;
        const char *code = FIELD(char *, frame, layout->code);
        if (!code || FIELD(void *, code, 8) != code_type) continue;
        int offset = layout->bytecode == ABSENT
                         ? 2 * FIELD(int, frame, layout->instruction)
                         : (int)(FIELD(char *, frame, layout->instruction) - (code + layout->bytecode));
        frames[depth].code = code, frames[depth++].offset = offset;
        /* A freed code object's address is soon reused, so its file and first line count too. */
        uint64_t place = (uint64_t)FIELD(int, code, layout->first_line) << 32 | (uint32_t)offset;
        id = hash_step(id, (uintptr_t)code + place * 0xff51afd7ed558ccd + (FIELD(uintptr_t, code, layout->file) << 16));
    }
    if (!depth) return 0;
    id |= 1;
    if (spool_first_use(id)) {
        for (uint32_t i = 0; i < depth; i++) {
            const void *code = frames[i].code;
            FrameRecord record = {id,
                                  spool_string(FIELD(void *, code, layout->file)),
                                  spool_string(FIELD(void *, code, layout->name)),
                                  line_of(code, frames[i].offset),
                                  i,
                                  0};
            SPOOL(record);
        }
    }
    return id;
}
