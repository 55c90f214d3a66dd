/* Patches the program's modules so that their kernels call patches.cu, and unpatches those with nothing new to show. */
#pragma once
#include "races/sanitizer.h"
#include "record/functions.h"

/* `features` names what this version of the API can patch: "tma", "zero-fill". It accepts any request, so it cannot be
 * asked. */
void modules_configure(const char *patches_path, const char *features);
void modules_on_loaded(const SanitizerModule *loaded);
void modules_on_unloading(CUmodule module);
void modules_forget_context(CUcontext context);

/* The module of a CUfunction or a CUkernel, which this loads if need be. Null if the driver does not say. */
CUmodule modules_of_kernel(void *kernel);
bool modules_can_patch(CUmodule module);
bool modules_is_patched(CUmodule module);
/* This version of the API patches the instructions that copy through a tensor map. */
bool modules_see_tma(void);

/* One of its kernels is about to be observed. Needs `exclusive_enter`. */
bool modules_patch(CUmodule module);
/* One of its kernels is launched with no need to observe it. This may enter `exclusive`. */
void modules_on_known_launch(CUmodule module, const Call *call);
/* A graph keeps the code that its kernels had, so before one is made every module is patched for good. */
void modules_keep_patched(const Call *call);
