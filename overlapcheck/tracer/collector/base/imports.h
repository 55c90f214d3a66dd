/* Redirects a loaded module's calls of a function that it imports. */
#pragma once
#include <stdbool.h>

/* `module` is part of a library's path, "" for the executable, or null for all but the collector. False if no such
 * import was found. */
bool imports_redirect(const char *module, const char *function, void *replacement);
/* Writes a pointer in a loaded module's data, even where the loader has made it read-only. */
void imports_overwrite(void **slot, void *value);
