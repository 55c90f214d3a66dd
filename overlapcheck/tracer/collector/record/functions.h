/* The driver functions that matter: what each does, and where it keeps its arguments. */
#pragma once
#include <string.h>

#include "base/libraries.h"
#include "base/records.h"
#include "base/watchers.h"

/* The functions below test ranges of this list. */
typedef enum {
    ROLE_PLAIN,
    ROLE_STREAM_ATTRIBUTE,
    ROLE_COPY_ATTRIBUTES,
    ROLE_NODE_ATTRIBUTE,
    ROLE_RESET_L2,
    ROLE_SET_LIMIT,
    ROLE_END_CAPTURE,
    ROLE_PROFILER_START,
    ROLE_PROFILER_STOP,

    ROLE_RECORD_EVENT,
    ROLE_STREAM_WAIT,
    ROLE_AWAIT_EVENT,
    ROLE_AWAIT_STREAM,
    ROLE_AWAIT_CONTEXT,
    ROLE_OPAQUE_SIGNAL, /* tells someone how far a stream has come, by a way that is not followed */
    ROLE_INSTANTIATE,
    ROLE_UPDATE_GRAPH,
    ROLE_CHANGE_GRAPH,
    ROLE_DESTROY_GRAPH,
    ROLE_GREEN_CONTEXT,
    ROLE_UNLOAD,
    ROLE_ALLOC,
    ROLE_ALLOC_PITCH,

    ROLE_FREE,
    ROLE_BEGIN_CAPTURE,
    ROLE_HOST_FUNCTION,
    ROLE_STREAM_CALLBACK,

    ROLE_COPY,
    ROLE_COPY_ARRAY, /* one side is a CUDA array, which has no address */
    ROLE_COPY_2D,
    ROLE_COPY_3D,
    ROLE_COPY_3D_PEER,
    ROLE_COPY_BATCH,
    ROLE_COPY_BOX, /* a CUDA_MEMCPY3D_BATCH_OP */
    ROLE_COPY_BOXES,
    ROLE_MEMSET,
    ROLE_MEMSET_2D,
    ROLE_OPAQUE_WORK, /* touches memory, but its arguments are not read */

    ROLE_LAUNCH,
    ROLE_LAUNCH_COOPERATIVE,
    ROLE_LAUNCH_EX,
    ROLE_LAUNCH_GRAPH,
} Role;

static inline bool role_concerns_order_or_memory(Role role) { return role >= ROLE_RECORD_EVENT; }
static inline bool role_submits_or_frees(Role role) { return role >= ROLE_FREE; }
static inline bool role_touches_memory(Role role) { return role >= ROLE_COPY; }
static inline bool role_launches(Role role) { return role >= ROLE_LAUNCH; }
static inline bool role_runs_host_code(Role role) { return role == ROLE_HOST_FUNCTION || role == ROLE_STREAM_CALLBACK; }

/* 1 + an argument's offset in its function's `_params` structure; 0 if the function has no such argument. */
typedef uint8_t Position;
enum { FIRST_ARGUMENT = 1 };

struct Function {
    const char *name; /* without _ptsz or _ptds */
    Role role;
    Position stream, event, source, destination;
    Position address; /* of what is freed or registered, or where an allocation's is returned */
    Position size;
    uint8_t element_bytes; /* a memset's size counts elements */
    BlockKind block;       /* what it allocates */
    bool never_waits;      /* a copy that may return before it has filled pageable memory */
    bool races_only;       /* a timing run has no use for it */
    bool per_thread;       /* a null stream is the thread's own default stream */
    uint32_t watchers;     /* as from `watchers_hearing` */
};

/* One driver call, from its entry to its exit. */
struct Call {
    const Function *function;
    const void *parameters; /* the function's `_params` structure */
    CUcontext context;
    bool recorded; /* if not, only the fields above, the correlation and the result are filled in */
    bool has_stream;
    CUstream stream;   /* never null: CU_STREAM_LEGACY or CU_STREAM_PER_THREAD stands for that */
    CallRecord record; /* the end, result, stack, stream id and capture flag are known at exit only */
};

/* False if a function of this name is never recorded. */
bool function_describe(const char *name, Function *function);
/* It changes what later calls mean, so it is watched outside the capture too. */
bool function_is_always_watched(const Function *function);
/* Runtime calls reach the collector through the driver, unless the runtime refuses them first. */
bool function_can_fail_in_runtime(const char *name);

static inline bool function_allocates_managed(const Function *function) { return function->block == BLOCK_MANAGED; }

static inline bool function_launches(const Function *function) { return role_launches(function->role); }
static inline bool function_concerns_a_graph(const Function *function) {
    Role role = function->role;
    return (role >= ROLE_INSTANTIATE && role <= ROLE_DESTROY_GRAPH) || role == ROLE_LAUNCH_GRAPH;
}

/* The stream that `given` stands for in this function: never null. */
static inline CUstream function_stream(const Function *function, CUstream given) {
    return given ? given : function->per_thread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
}

static inline uint64_t call_argument(const Call *call, Position position) {
    uint64_t value = 0;
    if (position) memcpy(&value, (const char *)call->parameters + position - 1, sizeof value);
    return value;
}

void call_read_arguments(Call *call);

/* The first byte of one side of a pitched copy; 0 for a CUDA array. */
#define FIRST_BYTE(copy, side, row)                                                                                    \
    (copy->side##MemoryType == CU_MEMORYTYPE_ARRAY                                                                     \
         ? 0                                                                                                           \
         : (copy->side##MemoryType == CU_MEMORYTYPE_HOST ? (uintptr_t)copy->side##Host : copy->side##Device) +         \
               (row) * copy->side##Pitch + copy->side##XInBytes)
