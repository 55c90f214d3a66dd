#include "stacks/python_places.h"

#include <string.h>

#include "base/spool.h"
#include "stacks/peek.h"
#include "stacks/python_layout.h"

enum { REMEMBERED = 1 << 14, LONGEST_NAME = 1024, LONGEST_LINE_TABLE = 1 << 20, TEXT_HEAD_BYTES = 40 };

static struct {
    uint64_t key;
    PythonPlace place;
} remembered[REMEMBERED];

void python_places_reset(void) { memset(remembered, 0, sizeof remembered); }

static uint64_t spool_string(uintptr_t string) {
    uint64_t head[TEXT_HEAD_BYTES / 8];
    uint32_t characters[LONGEST_NAME];
    if (!peek(string, head, sizeof head)) return 0;
    uint32_t state = (uint32_t)head[TEXT_STATE / 8], width = text_width(state);
    uint64_t length = head[OBJECT_LENGTH / 8];
    if (!text_is_compact(state)) return spool_text("?");
    if (length > LONGEST_NAME || (width != 1 && width != 2 && width != 4)) return 0;
    int data = text_is_ascii(state) ? python.layout->text.ascii_data : python.layout->text.wide_data;
    if (!peek(string + (uintptr_t)data, characters, length * width)) return 0;
    return python_spool_characters(characters, length, width);
}

/* Python 3.10: pairs of a length in bytes and a step in lines, where -128 means no line. */
static int line_from_pairs(const uint8_t *table, size_t bytes, int line, int offset) {
    for (size_t at = 0; at + 1 < bytes && offset >= 0; at += 2) {
        if ((int8_t)table[at + 1] != -128) line += (int8_t)table[at + 1];
        offset -= table[at];
    }
    return line;
}

/* Six bits a byte, lowest first; bit 6 says that more follow. The sign is the number's lowest bit. */
static int signed_varint(const uint8_t *next, const uint8_t *end) {
    unsigned value = 0;
    for (unsigned shift = 0; next < end && shift < 30; shift += 6) {
        value |= (*next & 63u) << shift;
        if (!(*next++ & 64)) break;
    }
    return value & 1 ? -(int)(value >> 1) : (int)(value >> 1);
}

/* From 3.11: only an entry's first byte has bit 7. It holds the entry's form and its length in instructions. */
static int line_from_locations(const uint8_t *table, size_t bytes, int first_line, int offset) {
    enum { ONE_LINE_SAME = 10, ONE_LINE_LAST = 12, NO_COLUMNS = 13, LONG_FORM = 14 };
    int64_t line = first_line;
    for (size_t at = 0; at < bytes && offset >= 0; at++) {
        if (!(table[at] & 128)) continue;
        int form = table[at] >> 3 & 15;
        if (form >= ONE_LINE_SAME && form <= ONE_LINE_LAST) line += form - ONE_LINE_SAME;
        if (form == NO_COLUMNS || form == LONG_FORM) line += signed_varint(table + at + 1, table + bytes);
        offset -= 2 * ((table[at] & 7) + 1);
    }
    return (int)line;
}

static bool read_place(const char *head, int offset, PythonPlace *place) {
    static uint8_t table[LONGEST_LINE_TABLE];
    const PythonLayout *layout = python.layout;
    uintptr_t object = FIELD(uintptr_t, head, layout->code.line_table);
    size_t bytes = peek_word(object + OBJECT_LENGTH);
    if (bytes > sizeof table || !peek(object + BYTES_DATA, table, bytes)) return false;
    int first_line = FIELD(int, head, layout->code.first_line);
    place->line = (layout->minor == 10 ? line_from_pairs : line_from_locations)(table, bytes, first_line, offset);
    place->file = spool_string(FIELD(uintptr_t, head, layout->code.file));
    place->function = spool_string(FIELD(uintptr_t, head, layout->code.name));
    return place->file && place->function;
}

const PythonPlace *python_place(uint64_t process, uintptr_t code, const char *head, int byte_offset) {
    const PythonLayout *layout = python.layout;
    /* A freed code object's address is soon reused, so what it points to counts too. */
    uint64_t key = hash_step(hash_step(process, code), (uint32_t)byte_offset);
    key = hash_step(key, FIELD(uintptr_t, head, layout->code.file) + FIELD(uint32_t, head, layout->code.first_line));
    key = hash_step(hash_step(key, FIELD(uintptr_t, head, layout->code.name)),
                    FIELD(uintptr_t, head, layout->code.line_table)) |
          1;
    size_t slot = (key >> 20) % REMEMBERED;
    if (remembered[slot].key != key)
        remembered[slot].key = read_place(head, byte_offset, &remembered[slot].place) ? key : 0;
    return remembered[slot].key ? &remembered[slot].place : NULL;
}
