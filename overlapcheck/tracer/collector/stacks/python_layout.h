/* Where CPython keeps what the collector reads. The traced Python may be any version, so its structures are read by
 * offset: these are fixed within a minor version on 64-bit builds with the GIL. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

enum {
    ABSENT = -1,
    OBJECT_TYPE = 8,
    OBJECT_LENGTH = 16, /* of a string, of bytes, and from 3.11 of a code object's instructions */
    BYTES_DATA = 32,
    TEXT_STATE = 32,
    THREAD_NEXT = 8,
    GIL_HOLDER = 8,
    GIL_LOCKED = 16,
    GIL_BYTES = 256,      /* with the mutexes and condition variables on which a waiting thread sleeps */
    FIRST_SHIM_OWNER = 3, /* a frame with this owner or a later one marks an entry from C, and runs no code */
    DEEPEST_PYTHON = 256,
};

typedef struct {
    int minor;
    struct {
        int interpreter, gil; /* until 3.11 the lock is here */
    } runtime;
    struct {
        int threads, gil; /* from 3.12 this points to it */
    } interpreter;
    struct {
        int frame, cframe_frame, pthread; /* in 3.11 and 3.12 the current frame is behind a _PyCFrame */
    } thread;
    struct {
        int previous, code, instruction, owner; /* 3.10 has an instruction's index instead of its address */
    } frame;
    struct {
        int file, name, first_line, line_table, bytecode;
    } code;
    struct {
        int ascii_data, wide_data;
    } text;
} PythonLayout;

typedef struct {
    const PythonLayout *layout; /* null unless this process runs a Python that can be read */
    uintptr_t runtime, code_type;
} Python;

extern Python python;

#define FIELD(type, object, offset) (*(type const *)((const char *)(object) + (offset)))

/* From 3.14, a frame's reference to its code carries a tag in the low bits. */
static inline uintptr_t untagged(uintptr_t reference) { return reference & ~(uintptr_t)3; }

static inline uint32_t text_width(uint32_t state) { return state >> 2 & 7; }
static inline bool text_is_compact(uint32_t state) { return state >> 5 & 1; } /* a subclass of str is not */
static inline bool text_is_ascii(uint32_t state) { return state >> 6 & 1; }

/* Looks for an interpreter in this process and notes what it found. False in a native program. */
bool python_find(void);
/* Writes a string's characters, each `width` bytes wide, and returns the text's id. */
uint64_t python_spool_characters(const void *data, uint64_t length, uint32_t width);
