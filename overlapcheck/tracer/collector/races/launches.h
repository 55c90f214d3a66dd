/* Records what each kernel launch touches: as observed, as learnt from earlier launches, or failing both as guessed. */
#pragma once
#include "record/functions.h"

void launches_on_enter(const Call *call);
void launches_on_exit(const Call *call, bool executed);
/* The driver reuses the handles of an unloaded module's kernels. */
void launches_forget_kernels(void);
