/* Whether this process is in a race pass. */
#pragma once
#include <stdbool.h>

bool races_are_on(void);
void races_switch(bool on);
