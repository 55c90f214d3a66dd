/* Which driver functions are recorded, and where each keeps its arguments. */
#pragma once
#include "base/libraries.h"
#include "base/records.h"

typedef enum {
    ROLE_PLAIN,
    ROLE_LAUNCH,
    ROLE_LAUNCH_COOPERATIVE,
    ROLE_LAUNCH_EX,
    ROLE_COPY_2D,
    ROLE_COPY_3D,
    ROLE_HOST_FUNCTION,
    ROLE_STREAM_CALLBACK,
    ROLE_STREAM_ATTRIBUTE,
    ROLE_COPY_ATTRIBUTES,
    ROLE_RESET_L2,
    ROLE_SET_LIMIT,
    /* These change what later calls mean, so they are watched outside the capture too. */
    ROLE_NODE_ATTRIBUTE,
    ROLE_MANAGED,
    ROLE_INSTANTIATE,
    ROLE_BEGIN_CAPTURE,
    ROLE_END_CAPTURE,
    ROLE_PROFILER_START,
    ROLE_PROFILER_STOP,
} Role;
#define FIRST_ROLE_ALWAYS_WATCHED ROLE_NODE_ATTRIBUTE

typedef struct {
    const char *name; /* without _ptsz or _ptds */
    uint8_t stream, event, source, destination; /* 1 + the argument's offset; 0 if there is none */
    Role role;
    bool per_thread; /* a null stream is the thread's own default stream */
    const struct Effect *effect; /* in a race pass */
} Function;

/* One driver call, from its entry to its exit. */
typedef struct {
    const Function *function;
    const void *parameters; /* the function's `_params` structure */
    CUcontext context;
    bool has_stream;
    CUstream stream; /* never null: CU_STREAM_LEGACY or CU_STREAM_PER_THREAD stands for that */
    CallRecord record; /* the end, result, stack, stream id and capture flag are known at exit only */
} Call;

/* False if a function of this name is not recorded. */
bool function_describe(const char *name, Function *function);
/* Runtime calls reach the collector through the driver, unless the runtime refuses them first. */
bool function_can_fail_in_runtime(const char *name);
void call_read_arguments(Call *call);
