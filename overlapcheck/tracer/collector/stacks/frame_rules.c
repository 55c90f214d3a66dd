/* libgcc's unwinder trusts the stack and takes the loader's lock, so it cannot walk a thread that runs on. This reads
 * the part of DWARF's call frame information that compilers use for ordinary functions, and gives up on the rest. */
#include "stacks/frame_rules.h"

#include <stdbool.h>

#include "stacks/peek.h"

enum { RBP = 6, RSP = 7, RETURN_ADDRESS = 16, MOST_SAVED_STATES = 8, LONGEST_ENTRY = 1 << 20 };
/* Version 1; a 4-byte pointer to .eh_frame; a 4-byte count; a table of 4-byte offsets from the index. */
#define USUAL_INDEX_HEADER UINT32_C(0x3b031b01)

static int32_t int_at(uintptr_t address) {
    int32_t value;
    return peek(address, &value, sizeof value) ? value : 0;
}

static uint64_t take(uintptr_t *at, size_t bytes) {
    uint64_t value = 0;
    peek(*at, &value, bytes);
    *at += bytes;
    return value;
}

static int64_t take_leb128(uintptr_t *at, bool is_signed) {
    uint64_t value = 0, byte;
    unsigned shift = 0;
    do {
        byte = take(at, 1);
        value |= (byte & 127) << shift;
        shift += 7;
    } while (byte & 128 && shift < 35);
    return (int64_t)(is_signed && byte & 64 ? value | UINT64_MAX << shift : value);
}

static int64_t take_unsigned(uintptr_t *at) { return take_leb128(at, false); }

static int64_t take_signed(uintptr_t *at) { return take_leb128(at, true); }

static void skip_block(uintptr_t *at) {
    uintptr_t bytes = (uintptr_t)take_unsigned(at);
    *at += bytes;
}

typedef struct {
    FrameRule rule, saved[MOST_SAVED_STATES];
    int saved_count;
    int64_t data_factor;
    uintptr_t location;
    bool outermost;
} Machine;

static FrameBase base_of(int64_t number) {
    return number == RSP ? BASE_STACK : number == RBP ? BASE_FRAME : BASE_UNKNOWN;
}

static void note_saved(Machine *machine, int64_t number, int64_t factored_offset) {
    if (number == RBP) machine->rule.saved_frame_offset = factored_offset * (int8_t)machine->data_factor;
}

/* The cases are DW_CFA_ codes. False for one that is not known. */
static bool run_instruction(Machine *machine, uintptr_t *at) {
    FrameRule *rule = &machine->rule;
    uint8_t code = (uint8_t)take(at, 1), operand = code & 63;
    int64_t number;
    switch (code > 63 ? code - operand : code) {
    case 0x00: break;                                                                             /* nop */
    case 0x40: machine->location += operand; break;                                               /* advance_loc */
    case 0x02: machine->location += take(at, 1); break;                                           /* advance_loc1 */
    case 0x03: machine->location += take(at, 2); break;                                           /* advance_loc2 */
    case 0x04: machine->location += take(at, 4); break;                                           /* advance_loc4 */
    case 0x80: note_saved(machine, operand, take_unsigned(at)); break;                            /* offset */
    case 0xc0: note_saved(machine, operand, 0); break;                                            /* restore */
    case 0x05: number = take_unsigned(at), note_saved(machine, number, take_unsigned(at)); break; /* offset_extended */
    case 0x11: number = take_unsigned(at), note_saved(machine, number, take_signed(at)); break;   /* the same, signed */
    case 0x06:                                                                                    /* restore_extended */
    case 0x08: note_saved(machine, take_unsigned(at), 0); break;                                  /* same_value */
    case 0x07: machine->outermost |= take_unsigned(at) == RETURN_ADDRESS; break;                  /* undefined */
    case 0x09: take_unsigned(at), take_unsigned(at); break;                                       /* register */
    case 0x0a:                                                                                    /* remember_state */
        if (machine->saved_count == MOST_SAVED_STATES) return false;
        machine->saved[machine->saved_count++] = *rule;
        break;
    case 0x0b: /* restore_state */
        if (!machine->saved_count) return false;
        *rule = machine->saved[--machine->saved_count];
        break;
    case 0x0c: rule->base = base_of(take_unsigned(at)), rule->end_offset = take_unsigned(at); break; /* def_cfa */
    case 0x0d: rule->base = base_of(take_unsigned(at)); break;   /* def_cfa_register */
    case 0x0e: rule->end_offset = take_unsigned(at); break;      /* def_cfa_offset */
    case 0x0f: rule->base = BASE_UNKNOWN, skip_block(at); break; /* def_cfa_expression */
    case 0x10:                                                   /* expression */
    case 0x16: take_unsigned(at), skip_block(at); break;         /* val_expression */
    case 0x2e: take_unsigned(at); break;                         /* GNU_args_size */
    default: return false;
    }
    return true;
}

static bool run_until(Machine *machine, uintptr_t at, uintptr_t end, uintptr_t address) {
    if (end - at > LONGEST_ENTRY) return false;
    while (at < end && machine->location <= address)
        if (!run_instruction(machine, &at)) return false;
    return true;
}

static uintptr_t entry_end(uintptr_t entry) { return entry + 4 + (uint32_t)int_at(entry); }

/* The common entry holds the rule at a function's first instruction. */
static bool run_common_entry(Machine *machine, uintptr_t entry, uintptr_t address) {
    uintptr_t at = entry + 9; /* past the length, the id and the version */
    if (take(&at, 1) != 'z') return false;
    while (at < entry_end(entry) && take(&at, 1)) {}
    int64_t code_factor = take_unsigned(&at);
    machine->data_factor = take_signed(&at);
    take_unsigned(&at); /* the return address's register */
    skip_block(&at);
    return code_factor == 1 && run_until(machine, at, entry_end(entry), address);
}

/* The last entry whose function begins at or before the address. */
static uintptr_t find_entry(uintptr_t index, uintptr_t address, uintptr_t *function) {
    uintptr_t table = index + 12, low = 0, high = (uint32_t)int_at(index + 8);
    if (!index || (uint32_t)int_at(index) != USUAL_INDEX_HEADER || !high) return 0;
    while (high - low > 1) {
        uintptr_t middle = (low + high) / 2;
        if (index + (uintptr_t)int_at(table + 8 * middle) <= address) low = middle;
        else high = middle;
    }
    *function = index + (uintptr_t)int_at(table + 8 * low);
    return index + (uintptr_t)int_at(table + 8 * low + 4);
}

FrameRule frame_rule_at(uintptr_t index, uintptr_t address) {
    const FrameRule unknown = {.base = BASE_UNKNOWN};
    uintptr_t function, entry = find_entry(index, address, &function);
    if (!entry) return unknown;
    /* A length, the distance back to the common entry, the function's start and its size, then the instructions. */
    bool usual_encoding = entry + 8 + (uintptr_t)int_at(entry + 8) == function;
    if (!usual_encoding || address - function >= (uint32_t)int_at(entry + 12)) return unknown;
    uintptr_t instructions = entry + 16;
    skip_block(&instructions);
    Machine machine = {.rule.function = function, .location = function};
    bool known = run_common_entry(&machine, entry + 4 - (uint32_t)int_at(entry + 4), address) &&
                 run_until(&machine, instructions, entry_end(entry), address);
    return known && !machine.outermost ? machine.rule : unknown;
}
