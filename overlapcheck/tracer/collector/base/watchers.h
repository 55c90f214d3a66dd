/* How a part of the collector hears of what happens, without the parts below it knowing of it.
 *
 * A watcher is a constant in its own file, and one line in session.c's list. Hooks run in that list's order, and any of
 * them may be null. A watcher cannot tell whether calls come from CUPTI or from another source (record/source.h).
 */
#pragma once
#include <cuda.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct Call Call; /* these two are in record/functions.h */
typedef struct Function Function;

typedef struct {
    /* Once for each recording, before any call is seen. False stops the recording: write a "failure" note first. */
    bool (*attach)(void);
    /* The capture has begun, or is about to end. On any thread, under the capture's lock. */
    void (*on_start)(void);
    void (*on_stop)(void);
    /* On the collector's own thread: about ten times a second, and once more before the spool is completed. */
    void (*on_tick)(void);
    void (*on_finish)(void);
    /* In a forked child, which has none of the parent's threads and may have inherited any lock held. */
    void (*on_fork)(void);

    /* Asked once for each function, after `attach`: whether the next four hooks are for it. Null means all. A real step
     * leaves the caches cold, so even a hook that returns at once slows each launch. */
    bool (*hears)(const Function *function);
    /* Around each recorded call, outside its measured time. The hook's own driver calls are not recorded. */
    void (*on_enter)(Call *call);
    void (*on_exit)(const Call *call);
    /* Before and after those, and also for the few calls that are seen outside the capture. See `Call.recorded`. */
    void (*before_call)(const Call *call);
    void (*after_call)(const Call *call);

    /* The call is the first that uses its stream. */
    void (*on_new_stream)(const Call *call);
    void (*on_context_destroyed)(CUcontext context);
} Watcher;

/* Ends with a null. */
extern const Watcher *const *watchers;

void watchers_register(const Watcher *const *list);
bool watchers_attach(void);
/* A bit for each watcher that hears of this function, by its place in the list. */
uint32_t watchers_hearing(const Function *function);

#define TELL_OF_CALL(hook, call)                                                                                       \
    do {                                                                                                               \
        for (uint32_t rest = (call)->function->watchers; rest; rest &= rest - 1)                                       \
            if (watchers[__builtin_ctz(rest)]->hook) watchers[__builtin_ctz(rest)]->hook(call);                        \
    } while (0)

#define TELL_WATCHERS(hook, ...)                                                                                       \
    do {                                                                                                               \
        for (const Watcher *const *each = watchers; *each; each++)                                                     \
            if ((*each)->hook) (*each)->hook(__VA_ARGS__);                                                             \
    } while (0)
