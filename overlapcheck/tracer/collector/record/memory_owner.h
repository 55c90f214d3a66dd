/* Asks the driver whose memory an address lies in. */
#pragma once
#include "base/libraries.h"
#include "base/spool.h"

enum { OWNER_HOST = -1, OWNER_NONE = -2 };

/* A GPU's ordinal, or OWNER_HOST for pinned memory. Managed and pageable memory have OWNER_NONE. */
static inline int memory_owner(CUdeviceptr address) {
    unsigned type = 0, managed = 0;
    int ordinal = OWNER_NONE;
    CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    void *answers[] = {&type, &managed, &ordinal};
    if (driver.cuPointerGetAttributes(COUNT(asked), asked, answers, address) != CUDA_SUCCESS || managed)
        return OWNER_NONE;
    return type == CU_MEMORYTYPE_HOST ? OWNER_HOST : type == CU_MEMORYTYPE_DEVICE ? ordinal : OWNER_NONE;
}
