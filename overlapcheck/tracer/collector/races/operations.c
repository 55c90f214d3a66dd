#include "races/operations.h"

#include "base/spool.h"
#include "races/blocks.h"
#include "races/sanitizer.h"

static void write_op(const Call *call, OpRecord op) {
    if (!sanitizer_is_loaded() || call->record.stream == NO_STREAM) return;
    CUdevice device = 0;
    driver.cuCtxGetDevice(&device);
    op.start_ns = op.end_ns = call->record.start_ns;
    op.ordinal = (uint32_t)device, op.context = call->record.context, op.stream = call->record.stream;
    op.correlation = call->record.correlation;
    SPOOL(op);
}

/* MEMORY_UNKNOWN for the GPU's own memory, managed memory included. */
static HostMemory host_memory_at(uint64_t address) {
    Holders holders;
    if (!address || !sanitizer_is_loaded()) return MEMORY_UNKNOWN;
    if (blocks_find(address, &holders)) return is_on_host(&holders.outer) ? MEMORY_PINNED : MEMORY_UNKNOWN;
    unsigned type = 0;
    CUpointer_attribute asked = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    driver.cuPointerGetAttributes(1, &asked, (void *[]){&type}, address);
    return !type ? MEMORY_PAGEABLE : type == CU_MEMORYTYPE_HOST ? MEMORY_PINNED : MEMORY_UNKNOWN;
}

void operations_write_kernel(const Call *call, uint64_t name) {
    write_op(call, (OpRecord){.kind = OP_KERNEL, .name = name});
}

void operations_write_copy(const Call *call, uint64_t source, uint64_t destination, uint64_t bytes) {
    HostMemory from = host_memory_at(source), to = host_memory_at(destination);
    OpKind kind = from && to ? OP_HOST_COPY : from ? OP_UPLOAD : to ? OP_DOWNLOAD : OP_DEVICE_COPY;
    if (bytes)
        write_op(call, (OpRecord){.kind = kind,
                                  .size = bytes,
                                  .host_memory = from && to ? MEMORY_UNKNOWN
                                                 : from     ? from
                                                            : to});
}

void operations_write_memset(const Call *call, uint64_t destination, uint64_t bytes) {
    if (bytes) write_op(call, (OpRecord){.kind = OP_MEMSET, .size = bytes, .host_memory = host_memory_at(destination)});
}
