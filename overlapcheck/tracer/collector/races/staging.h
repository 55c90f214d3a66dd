/* Sees whether a host function fills the pageable buffer of a later upload on its stream.
 *
 * Such an upload may copy its source at the call, before its stream has come to the function.
 */
#pragma once
#include "record/functions.h"

/* On entry to each of the program's calls. */
void staging_on_enter(Call *call);
void staging_on_exit(const Call *call);
