/* CUPTI and the driver, loaded at run time so that one build serves CUDA 12 and 13. */
#pragma once
#include <cupti.h>
#include <stdbool.h>

/* clang-format off */
#define CUPTI_FUNCTIONS(X)                                                                                         \
    X(cuptiSubscribe) X(cuptiUnsubscribe) X(cuptiEnableCallback) X(cuptiGetCallbackName) X(cuptiGetResultString)   \
    X(cuptiGetVersion) X(cuptiGetStreamIdEx) X(cuptiGetContextId) X(cuptiActivityEnable) X(cuptiActivityDisable)   \
    X(cuptiActivityRegisterCallbacks) X(cuptiActivityRegisterTimestampCallback) X(cuptiActivityFlushAll)           \
    X(cuptiActivityGetNextRecord) X(cuptiActivityGetNumDroppedRecords) X(cuptiActivitySetAttribute)                \
    X(cuptiActivityConfigureUnifiedMemoryCounter) X(cuptiGetGraphNodeId) X(cuptiFinalize)

/* Every driver function that the collector itself calls. Any driver for CUDA 12 has these. */
#define DRIVER_FUNCTIONS(X)                                                                                        \
    X(cuDriverGetVersion) X(cuDeviceGetCount) X(cuDeviceGetName) X(cuDeviceGetUuid_v2) X(cuDeviceGetAttribute)     \
    X(cuCtxGetCurrent) X(cuCtxGetDevice) X(cuCtxGetLimit) X(cuCtxPushCurrent_v2) X(cuCtxPopCurrent_v2)             \
    X(cuCtxSynchronize) X(cuStreamGetCtx) X(cuStreamGetFlags) X(cuStreamGetPriority) X(cuStreamGetAttribute)       \
    X(cuStreamIsCapturing) X(cuEventCreate) X(cuEventRecord) X(cuEventQuery) X(cuEventDestroy_v2)                  \
    X(cuPointerGetAttribute) X(cuPointerGetAttributes) X(cuMemAlloc_v2) X(cuMemHostAlloc) X(cuModuleLoad)          \
    X(cuModuleGetFunction) X(cuLaunchKernel) X(cuStreamWaitEvent)

/* Null where the driver lacks them. */
#define OPTIONAL_DRIVER_FUNCTIONS(X)                                                                               \
    X(cuCtxRecordEvent) X(cuFuncGetParamInfo) X(cuKernelGetParamInfo) X(cuMemGetAccess) X(cuGraphGetNodes)         \
    X(cuGraphNodeGetType) X(cuGraphKernelNodeGetParams_v2) X(cuGraphMemcpyNodeGetParams)                           \
    X(cuGraphMemsetNodeGetParams) X(cuGraphChildGraphNodeGetGraph) X(cuGraphGetEdges_v2)                           \
    X(cuStreamGetCaptureInfo_v3) X(cuFuncGetName) X(cuKernelGetName) X(cuMemGetAddressRange_v2)                    \
    X(cuGraphInstantiateWithFlags) X(cuGraphExecGetFlags) X(cuGraphExecDestroy)

/* For the Sanitizer API's route, which fails without them. */
#define OBSERVING_DRIVER_FUNCTIONS(X)                                                                              \
    X(cuStreamGetId) X(cuStreamCreate) X(cuStreamSynchronize) X(cuMemsetD32Async) X(cuMemcpyDtoHAsync_v2)          \
    X(cuFuncGetModule) X(cuKernelGetFunction) X(cuTensorMapEncodeTiled)

#define POINTER_TO(function) __typeof__(function) *function;
extern struct Cupti { CUPTI_FUNCTIONS(POINTER_TO) } cupti;
extern struct Driver {
    DRIVER_FUNCTIONS(POINTER_TO) OPTIONAL_DRIVER_FUNCTIONS(POINTER_TO) OBSERVING_DRIVER_FUNCTIONS(POINTER_TO)
} driver;
/* clang-format on */

/* Each of these notes a failure in the spool, for the user to read. */
bool libraries_load_driver(void);
/* Takes the CUPTI that the process has loaded, or else the first usable one of the colon-separated `paths`. */
bool libraries_load_cupti(const char *paths);
bool cupti_succeeded(CUptiResult result, const char *step);

/* Calls `load` with each of the colon-separated `paths` until it succeeds. */
bool libraries_try_each(const char *paths, bool (*load)(const char *path));
/* As in 13 for a CUDA 13.0 driver. */
int libraries_driver_major(void);
