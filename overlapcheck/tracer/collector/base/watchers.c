#include "base/watchers.h"

static const Watcher *const NONE[] = {NULL};

const Watcher *const *watchers = NONE;

void watchers_register(const Watcher *const *list) { watchers = list; }

bool watchers_attach(void) {
    for (const Watcher *const *each = watchers; *each; each++)
        if ((*each)->attach && !(*each)->attach()) return false;
    return true;
}

uint32_t watchers_hearing(const Function *function) {
    uint32_t bits = 0;
    for (int place = 0; watchers[place]; place++)
        if (!watchers[place]->hears || watchers[place]->hears(function)) bits |= 1u << place;
    return bits;
}
