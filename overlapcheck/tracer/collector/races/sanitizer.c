#include "races/sanitizer.h"

#include <dlfcn.h>

#include "base/libraries.h"
#include "base/spool.h"

struct Sanitizer sanitizer;
static bool loaded;

#define LOAD(function) (sanitizer.function = dlsym(library, "sanitizer" #function))
#define AND_IN_DRIVER(function) &&driver.function

bool sanitizer_load(const char *path) {
    void *library = dlopen(path, RTLD_LAZY);
    loaded = library OBSERVING_DRIVER_FUNCTIONS(AND_IN_DRIVER) && LOAD(Subscribe) && LOAD(Unsubscribe) &&
             LOAD(EnableDomain) && LOAD(AddPatchesFromFile) && LOAD(PatchInstructions) && LOAD(PatchModule) &&
             LOAD(UnpatchModule) && LOAD(SetLaunchCallbackData);
    if (loaded) spool_note("sanitizer", path, 0);
    else spool_note("failure", "the Sanitizer API's library could not be loaded", 0);
    return loaded;
}

bool sanitizer_is_loaded(void) { return loaded; }
