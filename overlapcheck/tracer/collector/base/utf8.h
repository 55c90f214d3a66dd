#pragma once
#include <stddef.h>
#include <stdint.h>

/* Writes one code point, in at most four bytes, and returns how many. */
static inline size_t put_utf8(char *out, uint32_t point) {
    if (point < 0x80 || (point >= 0xdc80 && point <= 0xdcff)) return *out = (char)point, 1; /* a path's raw byte */
    size_t bytes = point < 0x800 ? 2 : point < 0x10000 ? 3 : 4;
    for (size_t i = bytes - 1; i > 0; i--, point >>= 6) out[i] = (char)(0x80 | (point & 0x3f));
    out[0] = (char)(0xf00 >> bytes | point);
    return bytes;
}
