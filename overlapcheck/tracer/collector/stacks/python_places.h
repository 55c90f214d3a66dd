/* Turns a sampled frame into its file, function and line, from copies: the code object may be freed at any moment. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

enum { CODE_HEAD_BYTES = 144 }; /* of a code object, up to its line table in every version */

typedef struct {
    uint64_t file, function;
    int32_t line;
} PythonPlace;

/* Forgets what an earlier recording wrote. */
void python_places_reset(void);
/* `head` is the start of the code object at `code`. Null if what it points to makes no sense. */
const PythonPlace *python_place(uint64_t process, uintptr_t code, const char *head, int byte_offset);
