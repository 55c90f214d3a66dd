/* Samples the threads of a native program. */
#pragma once

/* Null, or why it cannot be done here. */
const char *native_sampling_begin(void);
void native_sampling_find_threads(void);
void native_sample(void);
void native_sampling_end(void);
