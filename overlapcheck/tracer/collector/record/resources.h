/* Describes streams and devices when a call first uses them, so it does not matter when they were created. */
#pragma once
#include "record/functions.h"

void resources_reset(void);
/* The capture saw no work in any other context. */
bool resources_only_context(CUcontext context);
/* Fills in the ids that GPU records use for the call's stream and its context. */
void resources_identify_stream(Call *call);
bool resources_is_capturing(CUstream stream);
void resources_on_stream_destroyed(void);
void resources_on_context_destroyed(CUcontext context);
/* Waits for all work in the contexts that recorded calls have used. */
void resources_drain(void);
