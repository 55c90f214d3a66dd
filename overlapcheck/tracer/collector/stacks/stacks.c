#include "stacks/stacks.h"

static bool in_python;

void stacks_attach(void) { in_python = python_find(); }

uint64_t stacks_read(void) { return in_python ? python_stack() : native_stack(); }
