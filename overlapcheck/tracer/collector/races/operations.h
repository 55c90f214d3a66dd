/* Writes the GPU work that a call submits, where CUPTI is not there to report it. It has no times of its own. */
#pragma once
#include "record/functions.h"

/* `name` is a text in the spool. */
void operations_write_kernel(const Call *call, uint64_t name);
/* An address of 0 is a CUDA array. */
void operations_write_copy(const Call *call, uint64_t source, uint64_t destination, uint64_t bytes);
void operations_write_memset(const Call *call, uint64_t destination, uint64_t bytes);
