#include "stacks/stacks.h"

#include "base/spool.h"

static bool in_python;

void stacks_attach(void) { in_python = python_attach(); }

HOT uint64_t stacks_read(void) { return in_python ? python_stack() : native_stack(); }

bool stacks_are_pythons(void) { return in_python; }
