/* CUPTI and the driver, loaded at run time so that one build serves CUDA 12 and 13. */
#pragma once
#include <cupti.h>
#include <stdbool.h>

#define CUPTI_FUNCTIONS(X)                                                                                         \
    X(cuptiSubscribe) X(cuptiUnsubscribe) X(cuptiEnableCallback) X(cuptiGetCallbackName) X(cuptiGetResultString)   \
    X(cuptiGetVersion) X(cuptiGetStreamIdEx) X(cuptiGetContextId) X(cuptiActivityEnable) X(cuptiActivityDisable)   \
    X(cuptiActivityRegisterCallbacks) X(cuptiActivityRegisterTimestampCallback) X(cuptiActivityFlushAll)           \
    X(cuptiActivityGetNextRecord) X(cuptiActivityGetNumDroppedRecords) X(cuptiActivitySetAttribute)                \
    X(cuptiActivityConfigureUnifiedMemoryCounter) X(cuptiFinalize)

#define DRIVER_FUNCTIONS(X)                                                                                        \
    X(cuDriverGetVersion) X(cuDeviceGetCount) X(cuDeviceGetName) X(cuDeviceGetUuid_v2) X(cuDeviceGetAttribute)     \
    X(cuCtxGetDevice) X(cuCtxGetLimit) X(cuCtxPushCurrent_v2) X(cuCtxPopCurrent_v2) X(cuCtxSynchronize)            \
    X(cuStreamGetCtx) X(cuStreamGetFlags) X(cuStreamGetPriority) X(cuStreamGetAttribute) X(cuStreamIsCapturing) \
    X(cuPointerGetAttributes)

#define POINTER_TO(function) __typeof__(function) *function;
extern struct Cupti { CUPTI_FUNCTIONS(POINTER_TO) } cupti;
extern struct Driver { DRIVER_FUNCTIONS(POINTER_TO) } driver;

/* Takes the CUPTI that the process has loaded, or else the first usable one of the colon-separated `paths`. */
bool libraries_load(const char *paths);
/* Notes a failure in the spool, for the user to read. */
bool cupti_succeeded(CUptiResult result, const char *step);
