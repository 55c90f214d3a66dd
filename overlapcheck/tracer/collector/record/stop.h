/* Ends the program once its capture is over, for `--stop`. Both functions belong to the collector's own thread. */
#pragma once
#include <stdbool.h>

bool stop_is_asked(void);
/* Call once the spool is complete. Waits until the launcher has heard from every process, and then signals this one. */
void stop_program(void);
