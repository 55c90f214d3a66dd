/* Reads the calling thread's Python frames without the GIL.
 *
 * A thread's frames cannot change while it is inside a CUDA call, and they keep their code objects alive. Nothing here
 * allocates an object or touches a reference count.
 */
#include <dlfcn.h>

#include "base/spool.h"
#include "stacks/python_layout.h"
#include "stacks/stacks.h"

static void *(*this_thread)(void);
static int (*line_of)(const void *code, int byte_offset);
static int (*is_running)(void);

bool python_attach(void) {
    this_thread = dlsym(RTLD_DEFAULT, "PyGILState_GetThisThreadState");
    line_of = dlsym(RTLD_DEFAULT, "PyCode_Addr2Line");
    is_running = dlsym(RTLD_DEFAULT, "Py_IsInitialized");
    return python_find();
}

void python_at_exit(void (*handler)(void)) {
    int (*at_exit)(void (*)(void)) = dlsym(RTLD_DEFAULT, "Py_AtExit");
    if (at_exit && is_running && is_running()) at_exit(handler);
}

static uint64_t spool_string(const char *string) {
    uint32_t state = FIELD(uint32_t, string, TEXT_STATE);
    size_t length = FIELD(size_t, string, OBJECT_LENGTH);
    if (!text_is_compact(state)) return spool_text("?");
    if (text_is_ascii(state)) return spool_bytes(string + python.layout->text.ascii_data, length);
    return python_spool_characters(string + python.layout->text.wide_data, length, text_width(state));
}

HOT uint64_t python_stack(void) {
    const PythonLayout *layout = python.layout;
    const void *thread = layout && this_thread && line_of && is_running() ? this_thread() : NULL;
    const void *frame = thread ? FIELD(void *, thread, layout->thread.frame) : NULL;
    if (frame && layout->thread.cframe_frame != ABSENT) frame = FIELD(void *, frame, layout->thread.cframe_frame);

    struct {
        const void *code;
        int offset;
    } frames[DEEPEST_PYTHON];
    uint32_t depth = 0;
    uint64_t id = 0;
    for (; frame && depth < DEEPEST_PYTHON; frame = FIELD(void *, frame, layout->frame.previous)) {
        if (layout->frame.owner != ABSENT && FIELD(char, frame, layout->frame.owner) >= FIRST_SHIM_OWNER) continue;
        const char *code = (const char *)untagged(FIELD(uintptr_t, frame, layout->frame.code));
        if (!code || FIELD(uintptr_t, code, OBJECT_TYPE) != python.code_type) continue;
        int offset = layout->code.bytecode == ABSENT
                         ? 2 * FIELD(int, frame, layout->frame.instruction)
                         : (int)(FIELD(char *, frame, layout->frame.instruction) - (code + layout->code.bytecode));
        frames[depth].code = code, frames[depth++].offset = offset;
        /* A freed code object's address is soon reused, so its file and first line count too. */
        uint64_t place = (uint64_t)FIELD(int, code, layout->code.first_line) << 32 | (uint32_t)offset;
        uint64_t file = FIELD(uintptr_t, code, layout->code.file);
        id = hash_step(id, (uintptr_t)code + place * 0xff51afd7ed558ccd + (file << 16));
    }
    if (!depth) return 0;
    id |= 1;
    if (spool_first_use(id)) {
        for (uint32_t i = 0; i < depth; i++) {
            const void *code = frames[i].code;
            FrameRecord record = {id,
                                  spool_string(FIELD(char *, code, layout->code.file)),
                                  spool_string(FIELD(char *, code, layout->code.name)),
                                  line_of(code, frames[i].offset),
                                  i,
                                  0};
            SPOOL(record);
        }
    }
    return id;
}
