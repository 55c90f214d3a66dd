/* What each driver function does to memory or to the order of work, and the functions that the race pass calls. */
#pragma once
#include <string.h>

#include "record/functions.h"

typedef enum {
    DOES_NOTHING,
    DOES_RECORD,
    DOES_STREAM_WAIT,
    DOES_AWAIT_EVENT,
    DOES_AWAIT_STREAM,
    DOES_AWAIT_CONTEXT,
    DOES_UNSEEN_EDGE,
    DOES_INSTANTIATE,
    DOES_UPDATE_GRAPH,
    DOES_CHANGE_GRAPH,
    DOES_UNLOAD,
    DOES_ALLOC,
    DOES_ALLOC_PITCH,
    /* These submit work or take memory away, so none may run while a launch is being compared. */
    DOES_FREE,
    DOES_BEGIN_CAPTURE,
    DOES_SIGNAL_HOST,
    DOES_COPY,
    DOES_COPY_2D,
    DOES_COPY_3D,
    DOES_COPY_3D_PEER,
    DOES_COPY_BATCH,
    DOES_FILL,
    DOES_FILL_2D,
    DOES_UNSEEN_WORK,
    DOES_LAUNCH,
    DOES_LAUNCH_GRAPH,
} Deed;
#define FIRST_EXCLUDED_DEED DOES_FREE

typedef struct Effect {
    const char *name;
    Deed deed;
    uint8_t to, from, size; /* the arguments' offsets, as in `Function` */
    uint8_t element_bytes;
    BlockKind kind;
} Effect;

const Effect *effect_of(const char *name);

static inline uint64_t parameter_at(const Call *call, uint8_t position) {
    uint64_t value = 0;
    if (position) memcpy(&value, (const char *)call->parameters + position - 1, sizeof value);
    return value;
}

#define RACE_FUNCTIONS(X)                                                                                          \
    X(cuCtxGetCurrent) X(cuModuleLoad) X(cuModuleGetFunction) X(cuMemAlloc_v2) X(cuMemHostAlloc) X(cuLaunchKernel) \
    X(cuEventCreate) X(cuEventRecord) X(cuEventQuery) X(cuPointerGetAttribute)

/* Null where the driver is too old for them. */
#define OPTIONAL_RACE_FUNCTIONS(X)                                                                                 \
    X(cuCtxRecordEvent) X(cuFuncGetParamInfo) X(cuMemGetAccess) X(cuGraphGetNodes)                                 \
    X(cuGraphNodeGetType) X(cuGraphKernelNodeGetParams_v2) X(cuGraphMemcpyNodeGetParams)                           \
    X(cuGraphMemsetNodeGetParams) X(cuGraphChildGraphNodeGetGraph)

extern struct RaceDriver { RACE_FUNCTIONS(POINTER_TO) OPTIONAL_RACE_FUNCTIONS(POINTER_TO) } race_driver;

bool race_functions_load(void);
