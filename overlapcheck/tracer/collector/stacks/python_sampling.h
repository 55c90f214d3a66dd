/* Samples the Python threads of this process and of its descendants, without stopping them and without the GIL. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

/* False if the interpreter's threads cannot be found. */
bool python_sampling_begin(void);
void python_sampling_find_children(void);
void python_sample_own(void);
void python_sample_children(void);
