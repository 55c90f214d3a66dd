#pragma once
#include "base/libraries.h"

/* For a launch that succeeded, with its `kernelParams` and `extra`. It asks the driver about each pointer. */
bool launch_reaches_remote_memory(CUfunction function, void **arguments, void **extra);
