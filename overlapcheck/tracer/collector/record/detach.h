/* Takes CUPTI out of the process once the capture is over, because its hooks slow every launch for as long as it stays.
 */
#pragma once
#include <stdbool.h>

/* For the flusher, which must hold this around its use of CUPTI. False, with nothing held, once CUPTI has gone. */
bool detach_hold(void);
void detach_release(void);
/* Under the hold, at each tick after the capture. From now on, one of the program's calls may detach CUPTI. */
void detach_allow(void);
/* Under the hold, as the process exits. */
void detach_forbid(void);
