#include "stacks/unwinding.h"

#include <elf.h>
#include <string.h>
#include <unistd.h>

#include "base/spool.h"
#include "stacks/frame_rules.h"
#include "stacks/peek.h"
#include "stacks/samples.h"
#include "stacks/tasks.h"

enum { DEEPEST = 128, MOST_MODULES = 1024, REMEMBERED = 1 << 13, LARGEST_SEARCHED_FRAME = 16 << 10 };
#define RESCAN_PAUSE_NS UINT64_C(200000000) /* generated code is in no module, however often one looks */

typedef struct {
    uintptr_t start, end, bias, rule_index; /* the last is its .eh_frame_hdr */
    uint64_t path;
} Module;

static Module modules[MOST_MODULES];
static size_t module_count;
static uint64_t scanned_ns;
static struct {
    uintptr_t address;
    FrameRule rule;
} remembered[REMEMBERED];

void unwinding_reset(void) { module_count = 0, scanned_ns = 0; }

static bool add_module(const Mapping *mapping, void *unused) {
    Elf64_Ehdr header;
    (void)unused;
    bool is_device = strncmp(mapping->path, "/dev/", 5) == 0;
    if (mapping->file_offset || is_device || !peek(mapping->start, &header, sizeof header)) return true;
    if (memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return true;
    Module module = {.start = mapping->start};
    for (size_t i = 0; i < header.e_phnum; i++) {
        Elf64_Phdr segment;
        if (!peek(mapping->start + header.e_phoff + i * sizeof segment, &segment, sizeof segment)) return true;
        if (segment.p_type == PT_LOAD && !module.end) module.bias = mapping->start - segment.p_vaddr;
        if (segment.p_type == PT_LOAD) module.end = module.bias + segment.p_vaddr + segment.p_memsz;
        if (segment.p_type == PT_GNU_EH_FRAME) module.rule_index = module.bias + segment.p_vaddr;
    }
    module.path = spool_text(mapping->path);
    modules[module_count++] = module;
    return module_count < MOST_MODULES;
}

static const Module *module_at(uintptr_t address) {
    for (size_t i = 0; i < module_count; i++)
        if (address >= modules[i].start && address < modules[i].end) return &modules[i];
    if (scanned_ns && now_ns() - scanned_ns < RESCAN_PAUSE_NS) return NULL;
    module_count = 0;
    memset(remembered, 0, sizeof remembered);
    tasks_visit_mappings(getpid(), add_module, NULL);
    scanned_ns = now_ns();
    return module_at(address);
}

static FrameRule rule_at(const Module *module, uintptr_t address) {
    size_t slot = (hash_step(0, address) >> 20) % REMEMBERED;
    if (remembered[slot].address != address)
        remembered[slot].address = address, remembered[slot].rule = frame_rule_at(module->rule_index, address);
    return remembered[slot].rule;
}

static uintptr_t stack_word(const StackCopy *copy, uintptr_t address) {
    uintptr_t word;
    if (!copy || copy->bytes < sizeof word || address - copy->start > copy->bytes - sizeof word)
        return peek_word(address);
    memcpy(&word, copy->content + (address - copy->start), sizeof word);
    return word;
}

/* What a `call` or `jmp` that ends at `end` reaches through its 32-bit displacement. */
static uintptr_t displaced(uintptr_t end) { return end + (uintptr_t)(int32_t)peek_word(end - 4); }

/* Whether the instruction before `return_address` calls `function`: directly, or through the linker's tables. */
static bool calls(uintptr_t return_address, uintptr_t function) {
    enum { CALL = 0xe8, CALL_THROUGH = 0x15ff, JUMP_THROUGH = 0x25ff, LONGEST_STUB_PREFIX = 5 };
    if ((uint16_t)peek_word(return_address - 6) == CALL_THROUGH)
        return peek_word(displaced(return_address)) == function;
    if ((uint8_t)peek_word(return_address - 5) != CALL) return false;
    uintptr_t target = displaced(return_address);
    for (uintptr_t at = target; at <= target + LONGEST_STUB_PREFIX; at++)
        if ((uint16_t)peek_word(at) == JUMP_THROUGH) return peek_word(displaced(at + 6)) == function;
    return target == function;
}

/* The kernel does not tell a blocked thread's rbp. A frame that rests on it ends at the return from its own call. */
static uintptr_t search_frame_end(uintptr_t stack, uintptr_t function) {
    for (uintptr_t at = stack; at < stack + LARGEST_SEARCHED_FRAME; at += 8) {
        uintptr_t word = peek_word(at);
        if (module_at(word) && calls(word, function)) return at + 8;
    }
    return 0;
}

static bool step_out(Registers *registers, FrameRule rule, const StackCopy *copy) {
    if (rule.base == BASE_UNKNOWN) return false;
    uintptr_t base = rule.base == BASE_STACK ? registers->stack : registers->frame;
    uintptr_t end = base ? base + (uintptr_t)rule.end_offset : search_frame_end(registers->stack, rule.function);
    if (end <= registers->stack) return false;
    if (rule.saved_frame_offset) registers->frame = stack_word(copy, end + (uintptr_t)rule.saved_frame_offset);
    registers->instruction = stack_word(copy, end - 8), registers->stack = end;
    return registers->instruction != 0;
}

uint64_t unwind(Registers registers, const StackCopy *copy) {
    struct {
        uint64_t path;
        uintptr_t position;
    } frames[DEEPEST];
    size_t depth = 0;
    for (bool more = true; more && depth < DEEPEST; depth++) {
        uintptr_t address = registers.instruction - (depth > 0); /* within the call, not after it */
        const Module *module = module_at(address);
        if (!module) break;
        frames[depth].path = module->path, frames[depth].position = address - module->bias;
        more = step_out(&registers, rule_at(module, address), copy);
    }
    uint64_t node = 0;
    while (depth-- > 0) node = samples_node(node, frames[depth].path, 0, (int64_t)frames[depth].position, true);
    return node;
}
