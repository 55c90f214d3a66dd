#include "base/imports.h"

#include <link.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct {
    const char *module, *function;
    void **slot, *replacement;
    bool done;
} Wanted;

static bool overwrite(const struct dl_phdr_info *module, uintptr_t slot, void *value) {
    uintptr_t page_bytes = (uintptr_t)sysconf(_SC_PAGESIZE), page = slot & -page_bytes;
    int protection = 0;
    for (const ElfW(Phdr) *segment = module->dlpi_phdr; segment < module->dlpi_phdr + module->dlpi_phnum; segment++) {
        uintptr_t start = module->dlpi_addr + segment->p_vaddr, end = start + segment->p_memsz;
        if (slot < start || slot >= end) continue;
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_W && !protection) protection = PROT_READ | PROT_WRITE;
        if (segment->p_type == PT_GNU_RELRO && slot < (end & -page_bytes)) protection = PROT_READ;
    }
    if (!protection || mprotect((void *)page, page_bytes, PROT_READ | PROT_WRITE) != 0) return false;
    *(void **)slot = value;
    mprotect((void *)page, page_bytes, protection);
    return true;
}

static int overwrite_in_module(struct dl_phdr_info *module, size_t bytes, void *data) {
    const Wanted *wanted = data;
    return (void)bytes, overwrite(module, (uintptr_t)wanted->slot, wanted->replacement);
}

static bool is_wanted(const char *path, const char *module) {
    if (!module) return !strstr(path, "liboverlapcheck");
    return *module ? strstr(path, module) != NULL : !*path;
}

static int redirect_in_module(struct dl_phdr_info *module, size_t bytes, void *data) {
    (void)bytes;
    Wanted *wanted = data;
    if (!is_wanted(module->dlpi_name, wanted->module)) return 0;
    uintptr_t value[DT_NUM] = {0};
    for (const ElfW(Phdr) *segment = module->dlpi_phdr; segment < module->dlpi_phdr + module->dlpi_phnum; segment++)
        if (segment->p_type == PT_DYNAMIC)
            for (const ElfW(Dyn) *entry = (const void *)(module->dlpi_addr + segment->p_vaddr); entry->d_tag; entry++)
                if (entry->d_tag > 0 && entry->d_tag < DT_NUM) value[entry->d_tag] = entry->d_un.d_ptr;
    if (!value[DT_SYMTAB] || value[DT_SYMTAB] < module->dlpi_addr) return 0; /* the loader has not relocated these */
    const ElfW(Sym) *symbols = (const void *)value[DT_SYMTAB];
    const int tables[][2] = {{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}};
    for (int t = 0; t < 2; t++) {
        const ElfW(Rela) *relocations = (const void *)value[tables[t][0]];
        for (size_t i = 0; relocations && i < value[tables[t][1]] / sizeof *relocations; i++) {
            size_t symbol = ELF64_R_SYM(relocations[i].r_info);
            /* If the symbol has a value, the replacement's own call of the function could lead back to this slot. */
            if (!symbol || symbols[symbol].st_value) continue;
            if (strcmp((const char *)value[DT_STRTAB] + symbols[symbol].st_name, wanted->function) != 0) continue;
            wanted->done |= overwrite(module, module->dlpi_addr + relocations[i].r_offset, wanted->replacement);
        }
    }
    return 0;
}

bool imports_redirect(const char *module, const char *function, void *replacement) {
    Wanted wanted = {.module = module, .function = function, .replacement = replacement};
    dl_iterate_phdr(redirect_in_module, &wanted);
    return wanted.done;
}

void imports_overwrite(void **slot, void *value) {
    dl_iterate_phdr(overwrite_in_module, &(Wanted){.slot = slot, .replacement = value});
}
