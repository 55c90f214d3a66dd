/* Finds the NVTX state of modules that are already running.
 *
 * NVTX 3 is header-only: each module has a private copy that looks for a tool once and never again. The copy begins
 * with two export tables of known content, which is enough to recognise it among the module's initialised data.
 */
#include <link.h>

#include "base/spool.h"
#include "record/nvtx.h"

enum { INITIALISED = 2 };

typedef struct {
    unsigned state;
    NvtxExportTableCallbacks callbacks;
    NvtxExportTableVersionInfo version;
} Globals;

static bool is_code_of(const struct dl_phdr_info *module, uintptr_t address) {
    for (const ElfW(Phdr) *segment = module->dlpi_phdr; segment < module->dlpi_phdr + module->dlpi_phnum; segment++)
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X &&
            address - (module->dlpi_addr + segment->p_vaddr) < segment->p_memsz)
            return true;
    return false;
}

static bool is_nvtx(const struct dl_phdr_info *module, const Globals *globals) {
    return globals->callbacks.struct_size == sizeof globals->callbacks && globals->state == INITIALISED &&
           globals->version.struct_size == sizeof globals->version && globals->version.version == 3 &&
           globals->version.reserved0 == 0 &&
           is_code_of(module, (uintptr_t)globals->callbacks.GetModuleFunctionTable) &&
           is_code_of(module, (uintptr_t)globals->version.SetInjectionNvtxVersion);
}

static bool has_tool(const Globals *globals) {
    NvtxFunctionTable table;
    unsigned size;
    return !globals->callbacks.GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &size) ||
           *table[NVTX_CBID_CORE_RangePop];
}

static int search_module(struct dl_phdr_info *module, size_t bytes, void *unused) {
    (void)bytes, (void)unused;
    for (const ElfW(Phdr) *segment = module->dlpi_phdr; segment < module->dlpi_phdr + module->dlpi_phnum; segment++) {
        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_W)) continue;
        uintptr_t start = module->dlpi_addr + segment->p_vaddr, end = start + segment->p_filesz;
        for (uintptr_t at = (start + 7) & ~(uintptr_t)7; at + sizeof(Globals) <= end; at += 8)
            if (is_nvtx(module, (const Globals *)at) && !has_tool((const Globals *)at))
                nvtx_install(&((const Globals *)at)->callbacks);
    }
    return 0;
}

void nvtx_adopt_modules(void) { dl_iterate_phdr(search_module, NULL); }
