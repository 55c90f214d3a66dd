/* The part of NVIDIA's Sanitizer API that the race pass uses, loaded at run time.
 *
 * It is declared here so that the collector builds without that package. The tests' stand-in for the library is
 * compiled against NVIDIA's own headers. Later versions only add fields at the end of a structure.
 */
#pragma once
#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>

enum { DOMAIN_DRIVER_API = 1, DOMAIN_RUNTIME_API = 2, DOMAIN_RESOURCE = 3, DOMAIN_LAUNCH = 5, DOMAIN_GRAPHS = 10 };
enum {
    RESOURCE_CONTEXT_DESTROYING = 4,
    RESOURCE_STREAM_DESTROYING = 7,
    RESOURCE_MODULE_LOADED = 9,
    RESOURCE_MODULE_UNLOADING = 10,
};
enum { LAUNCH_BEGIN = 1, GRAPHS_NODE_LAUNCH_BEGIN = 4 };

typedef enum {
    INSTRUCTION_GLOBAL_ACCESS = 3,
    INSTRUCTION_CUDA_BARRIER = 13,
    INSTRUCTION_MEMCPY_ASYNC = 14,
    INSTRUCTION_BULK_LOAD = 30,
    INSTRUCTION_BULK_STORE = 35,
    INSTRUCTION_BULK_REDUCTION = 37,
    INSTRUCTION_TMA_LOAD = 43,
    INSTRUCTION_TMA_STORE = 44,
} Instruction;

typedef struct {
    uint32_t leaving;
    const char *name;
    const void *parameters;
    const CUresult *result;
    const char *kernel_name;
    CUcontext context;
} SanitizerCall;

typedef struct {
    CUcontext context;
    CUmodule module;
    size_t cubin_bytes;
    const char *cubin;
} SanitizerModule;

typedef struct {
    CUcontext context;
    CUstream stream;
    void *stream_handle;
    CUmodule module;
    CUfunction function;
    const char *name;
    uint32_t grid[3], block[3], cluster[3];
    uint64_t grid_id;
    void *handle;
} SanitizerLaunch;

typedef struct {
    CUgraphExec executable;
    uint32_t launch_id;
    CUgraphNode node;
    CUgraphNodeType type;
    SanitizerLaunch launch; /* of a kernel node */
} SanitizerNode;

typedef void SanitizerCallback(void *unused, uint32_t domain, uint32_t id, const void *data);

/* Each returns 0 for success. */
extern struct Sanitizer {
    int (*Subscribe)(void **subscriber, SanitizerCallback *callback, void *data);
    int (*Unsubscribe)(void *subscriber);
    int (*EnableDomain)(uint32_t on, void *subscriber, uint32_t domain);
    int (*AddPatchesFromFile)(const char *path, CUcontext context);
    int (*PatchInstructions)(Instruction instruction, CUmodule module, const char *callback);
    int (*PatchModule)(CUmodule module);
    int (*UnpatchModule)(CUmodule module);
    int (*SetLaunchCallbackData)(void *launch, CUfunction kernel, void *stream_handle, const void *data);
} sanitizer;

bool sanitizer_load(const char *path);
/* The race pass takes its calls from the Sanitizer API, and so can observe kernels. */
bool sanitizer_is_loaded(void);
