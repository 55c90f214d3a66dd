/* The boundaries of a Python program's steps. overlapcheck/tracer/steps/injected finds them, inside the program. */
#pragma once
#include <stdbool.h>

/* Has the interpreter load that code, if there is one. Call it once the source of calls is attached. */
void steps_begin(void);
bool steps_any_launch(void);
