/* The fake driver's Sanitizer API, on NVIDIA's own declarations. A patched kernel calls the collector's real patches. */
#include <sanitizer_callbacks.h>

#define PATCH static int
#define STEP static
#define atomicCAS(place, expected, value) __sync_val_compare_and_swap(place, expected, value)
#define atomicAdd(place, value) __sync_fetch_and_add(place, value)
#define atomicOr(place, value) __sync_fetch_and_or(place, value)
#define atomicExch(place, value) __sync_lock_test_and_set(place, value)
#define atomicMax(place, value) (*(place) = *(place) > (value) ? *(place) : (value))
#include "races/patches.cu"

static Sanitizer_CallbackFunc sanitizer_subscriber;
static char domain_on[SANITIZER_CB_DOMAIN_SIZE];
static int patched;
static __thread void *launch_data;
static __thread int callback_depth;
int fake_observed_launches, fake_unpatches;

#define THE_MODULE ((CUmodule)0x4d)

static void tell_sanitizer(Sanitizer_CallbackDomain domain, int id, const void *data) {
    callback_depth++;
    if (sanitizer_subscriber && domain_on[domain]) sanitizer_subscriber(NULL, domain, id, data);
    callback_depth--;
}

static void load_module(void) {
    static int loaded;
    Sanitizer_ResourceModuleData module = {(CUcontext)1, THE_MODULE, 4, "code"};
    if (!loaded++) tell_sanitizer(SANITIZER_CB_DOMAIN_RESOURCE, SANITIZER_CBID_RESOURCE_MODULE_LOADED, &module);
}

static Sanitizer_LaunchData launch_of(CUfunction function, const char *name) {
    launch_data = NULL;
    return (Sanitizer_LaunchData){.context = (CUcontext)1, .module = THE_MODULE, .function = function,
                                  .functionName = name, .hLaunch = (Sanitizer_LaunchHandle)&launch_data};
}

static void touch(const void *address, uint32_t flags) {
    if (patched) overlapcheck_access(launch_data, 0, (void *)address, 4, flags, NULL);
}

/* Like a GPU without TMA. */
CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address, const cuuint64_t *counts,
                                const cuuint64_t *strides, const cuuint32_t *tile, const cuuint32_t *steps, CUtensorMapInterleave i,
                                CUtensorMapSwizzle s, CUtensorMapL2promotion p, CUtensorMapFloatOOBfill f) {
    return CUDA_ERROR_NOT_SUPPORTED;
}

#define SANITIZER(name, parameters, answer) SanitizerResult name parameters { answer; return SANITIZER_SUCCESS; }
SANITIZER(sanitizerSubscribe, (Sanitizer_SubscriberHandle *handle, Sanitizer_CallbackFunc callback, void *data),
          if (subscriber) return SANITIZER_ERROR_MAX_LIMIT_REACHED; sanitizer_subscriber = callback)
SANITIZER(sanitizerUnsubscribe, (Sanitizer_SubscriberHandle handle), sanitizer_subscriber = NULL)
SANITIZER(sanitizerEnableDomain, (uint32_t on, Sanitizer_SubscriberHandle handle, Sanitizer_CallbackDomain domain), domain_on[domain] = on)
SANITIZER(sanitizerAddPatchesFromFile, (const char *path, CUcontext context),
          if (getenv("FAKE_CANNOT_PATCH") || access(path, R_OK)) return SANITIZER_ERROR_NOT_COMPATIBLE)
SANITIZER(sanitizerPatchInstructions, (Sanitizer_InstructionId instruction, CUmodule module, const char *name), )
SANITIZER(sanitizerPatchModule, (CUmodule module), patched = 1)
SANITIZER(sanitizerUnpatchModule, (CUmodule module), patched = 0; fake_unpatches++)
SANITIZER(sanitizerSetLaunchCallbackData, (Sanitizer_LaunchHandle launch, CUfunction f, Sanitizer_StreamHandle stream, const void *data),
          *(const void **)launch = data; fake_observed_launches += data != NULL)
