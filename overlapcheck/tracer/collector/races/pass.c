#include "races/pass.h"

#include <stdatomic.h>

static atomic_bool is_on;

bool races_are_on(void) { return is_on; }

void races_switch(bool on) { is_on = on; }
