/* A launch's kernel: its name, and where its parameters lie. */
#pragma once
#include <cuda.h>

/* Fails past the last parameter. */
typedef CUresult ParameterQuery(void *handle, size_t index, size_t *offset, size_t *bytes);

/* Of a CUfunction or a CUkernel. NULL if the driver is older than CUDA 12.3. */
const char *parameters_kernel_name(void *handle);
/* The query for a CUfunction or a CUkernel. NULL if it has no parameters, or the driver is older than CUDA 12.4. */
ParameterQuery *parameters_query(void *handle);
/* The buffer that a launch passes in `extra` in place of a list of arguments, or NULL. */
const char *parameters_packed(void **extra, size_t *bytes);
