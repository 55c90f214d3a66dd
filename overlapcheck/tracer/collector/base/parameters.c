#include "base/parameters.h"

#include "base/libraries.h"
#include "base/spool.h"

const char *parameters_kernel_name(void *handle) {
    const char *name = NULL;
    if (!handle || !driver.cuFuncGetName) return NULL;
    return driver.cuFuncGetName(&name, handle) && driver.cuKernelGetName(&name, handle) ? NULL : name;
}

/* Each query refuses the other kind of handle. */
ParameterQuery *parameters_query(void *handle) {
    ParameterQuery *queries[] = {(ParameterQuery *)driver.cuFuncGetParamInfo,
                                 (ParameterQuery *)driver.cuKernelGetParamInfo};
    size_t offset, bytes;
    for (size_t i = 0; i < COUNT(queries); i++)
        if (queries[i] && queries[i](handle, 0, &offset, &bytes) == CUDA_SUCCESS) return queries[i];
    return NULL;
}

const char *parameters_packed(void **extra, size_t *bytes) {
    const char *buffer = NULL;
    *bytes = 0;
    for (; extra && extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
        if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = extra[1];
        if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE && extra[1]) *bytes = *(size_t *)extra[1];
    }
    return buffer;
}
