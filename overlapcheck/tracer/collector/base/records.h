/* The spool file of one process: a header, then blocks that each hold records of one type.
 *
 * overlapcheck/tracer/cupti/spool.py mirrors these layouts, and a test compares them. It skips a type that it does not
 * know and ignores fields added at a record's end. Times are CLOCK_MONOTONIC nanoseconds. A text or a stack is named by
 * a 64-bit hash; 0 is none.
 */
#pragma once
#include <stdint.h>

/* Padding would put stray bytes in the file, and fields where the reader does not expect them. */
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"

#define SPOOL_MAGIC "OCSPOOL1"

typedef enum { SPOOL_OPEN, SPOOL_COMPLETE, SPOOL_NO_SPACE } SpoolStatus;

typedef struct {
    char magic[8];
    uint32_t pid, status;
} SpoolHeader;

typedef struct {
    uint32_t type;
    uint32_t record_bytes; /* 0 for texts, whose length varies */
    uint64_t bytes;
} BlockHeader;

typedef struct {
    uint64_t id, bytes; /* the text follows */
} TextRecord;

typedef struct {
    uint64_t key, text;
    int64_t number;
} NoteRecord;

typedef struct {
    uint64_t stack;
    uint64_t file;     /* a Python source file, or the executable or library of a native frame */
    uint64_t function; /* 0 in a native frame */
    int64_t position;  /* a line, or an address within the file */
    uint32_t depth;    /* 0 is innermost */
    uint32_t native;
} FrameRecord;

typedef struct {
    uint64_t name;
    uint32_t tid, pthread; /* CUPTI names a thread by the low half of its pthread_t */
} ThreadRecord;

typedef struct {
    uint64_t name, uuid; /* the UUID's hash */
    int32_t ordinal, sm_count, copy_engines, compute_major, compute_minor, threads_per_sm, blocks_per_sm;
    int32_t registers_per_sm, shared_bytes_per_sm, l2_bytes, max_set_aside_bytes, max_window_bytes, mps, unused;
} DeviceRecord; /* -1 where the driver does not say */

typedef enum { STREAM_LEGACY, STREAM_BLOCKING, STREAM_NON_BLOCKING } StreamKind;

typedef struct {
    uint32_t context, stream, kind;
    int32_t priority;
} StreamRecord;

typedef struct {
    uint64_t id, time_ns, name, domain;
    uint32_t tid, closes;
} RangeRecord;

/* The program passed a place where a step may end. A "marker" note with the same number describes the place. */
typedef struct {
    uint64_t time_ns;
    uint32_t marker, tid;
    uint32_t stretch; /* changes where boundaries may have been missed */
    uint32_t ends_capture;
} BoundaryRecord;

/* A call of NCCL's, with the first words of its NVTX payload. */
typedef struct {
    uint64_t time_ns, name, first, second, third;
    int64_t sequence; /* -1 where unknown */
    uint32_t tid, payload_bytes;
} NcclRecord;

#define NO_STREAM UINT32_MAX

typedef struct {
    uint64_t start_ns, end_ns, name, stack, event, source, destination;
    uint32_t tid, correlation, context, stream;
    int32_t result;
    uint32_t captured;
} CallRecord;

typedef enum {
    POLICY_WINDOW,
    POLICY_SET_ASIDE,
    POLICY_RESET,
    POLICY_SYNC_DOMAIN,
    POLICY_SYNC_DOMAIN_MAP,
    POLICY_REMOTE_MEMORY,
    POLICY_ALLOCATED
} Setting;
typedef enum { SCOPE_CONTEXT, SCOPE_STREAM, SCOPE_LAUNCH, SCOPE_GRAPH_NODE } Scope;

typedef struct {
    uint64_t address, bytes;
    float hit_ratio;
    uint32_t correlation, setting, scope, ordinal, stream, persisting, domain, default_domain, remote_domain;
} PolicyRecord;

typedef enum {
    OP_KERNEL,
    OP_UPLOAD,
    OP_DOWNLOAD,
    OP_DEVICE_COPY,
    OP_PEER_COPY,
    OP_HOST_COPY,
    OP_MEMSET,
    OP_MIGRATION,
    OP_HOST_FUNCTION,
    OP_UNKNOWN_COPY,
    OP_GRAPH
} OpKind;
typedef enum { MEMORY_UNKNOWN, MEMORY_PAGEABLE, MEMORY_PINNED, MEMORY_MANAGED } HostMemory;

typedef struct {
    uint64_t start_ns, end_ns, name;
    uint64_t size; /* bytes, or a kernel's blocks */
    uint32_t ordinal, context, stream, correlation, channel, shared_bytes;
    uint16_t block_threads, registers;
    uint8_t kind, host_memory, channel_type, unused;
    uint64_t graph_node; /* 0 outside a graph */
} OpRecord;

/* A graph's node was made: by a call with this stack, or as a copy of another node. */
typedef struct {
    uint64_t id, original, time_ns, stack;
    uint32_t tid, unused;
} GraphNodeRecord;

/* Launches with one number ran the same nodes. Some were timed node by node, and the others whole. */
typedef struct {
    uint32_t correlation, graph;
} GraphLaunchRecord;

typedef struct {
    uint64_t start_ns, end_ns, name;
    uint32_t pthread, unused;
} OverheadRecord;

/* A frame of a sampled stack. Its caller is written before it. */
typedef struct {
    uint64_t id, parent;
    uint64_t file, function; /* with the next two, as in a FrameRecord */
    int64_t position;
    uint32_t native, unused;
} NodeRecord;

typedef enum { THREAD_RUNNING, THREAD_SLEEPING, THREAD_IO, THREAD_GIL_WAIT } ThreadState;

typedef struct {
    uint64_t start_ns, end_ns, node;
    uint32_t child, tid; /* the child's pid; 0 for this process */
    uint8_t state, holds_gil, unused[6];
} SampleRecord;

typedef struct {
    uint64_t start_ns, end_ns, stack;
    uint32_t tid, generation;
} CollectionRecord;

typedef struct {
    uint64_t time_ns;
    uint32_t marker, traced;
} LapRecord; /* one step ends and the next begins */

/* The rest is written by the race pass alone. */
typedef enum {
    BLOCK_DEVICE,
    BLOCK_STREAM_ORDERED,
    BLOCK_MAPPED,
    BLOCK_MANAGED,
    BLOCK_PINNED,
    BLOCK_REGISTERED
} BlockKind;
typedef enum { POOL_NONE, POOL_PYTORCH, POOL_CUPY } BlockPool;

typedef struct {
    uint64_t id, address, bytes, time_ns, stack;
    uint32_t tid, stream;
    uint8_t kind, pool, ends, unused[5];
} BlockRecord; /* one for the beginning of a block's life, and one for its end */

/* As in Python's `Unseen`, which describes them. */
typedef enum {
    UNSEEN_NOTHING,
    UNSEEN_NOT_PATCHED,
    UNSEEN_TMA,
    UNSEEN_NOT_ALONE,
    UNSEEN_NO_ROOM,
    UNSEEN_TOO_LARGE,
    UNSEEN_VARIES,
    UNSEEN_UNREAD_CALL,
    UNSEEN_UNREAD_GRAPH,
    UNSEEN_HOST_SIDE,
} Unseen;

typedef struct {
    uint64_t time_ns, address, bytes, rows, pitch, stack;
    uint32_t tid, correlation; /* 0 for the host's own access */
    uint32_t written;
    uint32_t watched;    /* no access: it says that the host's use after the wait for this copy was looked for */
    uint32_t graph_node; /* from 1, in a graph's launch. The stack is then that of the call that was captured */
    uint8_t observed;    /* a kernel's, through the Sanitizer API. With no bytes: the launch touched nothing */
    uint8_t atomic;
    uint8_t bound;  /* the bytes that were touched lie somewhere in it */
    uint8_t unseen; /* no access: it says why something about the call was not checked */
} AccessRecord;

/* Comes with the launches of a graph whose branches should be compared. One with no source gives the number of nodes.
 */
typedef struct {
    uint32_t correlation, source, target;
} GraphEdgeRecord;

/* What a launch changed behind a pointer, as offsets from it. `hull_to` is 0 if nothing changed. */
typedef struct {
    uint32_t sure_from, sure_to, hull_from, hull_to;
    uint16_t scattered; /* the changes are more than the sure run */
    uint16_t partial;   /* the far end of the block was not compared */
} Change;

typedef struct {
    uint64_t pointer, offset, extent; /* the bytes of its block before it, and from it on */
    uint32_t kernel, correlation;
    Change change;
    /* Offsets among the arguments: its own, its parameter's, and that of the run of pointers and nulls it is in. */
    uint16_t position, parameter, run, parameter_bytes;
    uint8_t compared;
    uint8_t fresh;      /* at this launch, rather than an earlier one of the same shape */
    uint8_t alone;      /* no other argument points into its block */
    uint8_t freed;      /* it points at memory that a pool holds but has not handed out */
    uint8_t held_other; /* at an earlier launch, this word was neither null nor a pointer */
    uint8_t unused[7];
} ArgumentRecord;

#pragma GCC diagnostic pop

/* Each type's name, structure and size. Its number is its place here, so a new type goes last. Blocks are written in
 * this order, after the texts, so whatever a record refers to is on disk before it. */
#define RECORDS(X)                                                                                                     \
    X(NOTE, NoteRecord, 24)                                                                                            \
    X(FRAME, FrameRecord, 40)                                                                                          \
    X(THREAD, ThreadRecord, 16)                                                                                        \
    X(DEVICE, DeviceRecord, 72)                                                                                        \
    X(STREAM, StreamRecord, 16)                                                                                        \
    X(RANGE, RangeRecord, 40)                                                                                          \
    X(CALL, CallRecord, 80)                                                                                            \
    X(POLICY, PolicyRecord, 56)                                                                                        \
    X(OP, OpRecord, 72)                                                                                                \
    X(OVERHEAD, OverheadRecord, 32)                                                                                    \
    X(BLOCK, BlockRecord, 56)                                                                                          \
    X(ACCESS, AccessRecord, 72)                                                                                        \
    X(ARGUMENT, ArgumentRecord, 72)                                                                                    \
    X(NODE, NodeRecord, 48)                                                                                            \
    X(SAMPLE, SampleRecord, 40)                                                                                        \
    X(COLLECTION, CollectionRecord, 32)                                                                                \
    X(BOUNDARY, BoundaryRecord, 24)                                                                                    \
    X(LAP, LapRecord, 16)                                                                                              \
    X(NCCL, NcclRecord, 56)                                                                                            \
    X(GRAPH_NODE, GraphNodeRecord, 40)                                                                                 \
    X(GRAPH_EDGE, GraphEdgeRecord, 12)                                                                                 \
    X(GRAPH_LAUNCH, GraphLaunchRecord, 8)

#define RECORD_NUMBER(name, structure, bytes) RECORD_##name,
typedef enum { RECORD_TEXT, RECORDS(RECORD_NUMBER) RECORD_TYPES } RecordType;

#define RECORD_SIZE(name, structure, bytes) _Static_assert(sizeof(structure) == bytes, #structure " has changed size");
RECORDS(RECORD_SIZE)

/* clang-format off */
#define RECORD_CHOICE(name, structure, bytes) , structure: RECORD_##name
#define RECORD_TYPE_OF(record) _Generic((record) RECORDS(RECORD_CHOICE))
/* clang-format on */
