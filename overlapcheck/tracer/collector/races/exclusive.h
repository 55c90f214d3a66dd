/* Lets one launch run alone on the GPU, so that what happens to memory meanwhile is its doing. */
#pragma once
#include "record/functions.h"

/* For any call that submits work or frees memory: keeps launches from running alone until `exclusive_leave`. */
void exclusive_hold_off(void);
/* Holds off other threads' calls and waits for the context's earlier work. Either way, `exclusive_leave` must follow.
 */
bool exclusive_enter(const Call *call);
/* After `exclusive_enter` and the launch: waits for it to end. */
bool exclusive_await(const Call *call);
void exclusive_leave(void);
void exclusive_forget_context(CUcontext context);
