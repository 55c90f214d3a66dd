/* Python code cannot run inside a CUDA call, whose thread may not hold the GIL. So the interpreter is asked for a
 * pending call, which it makes on the main thread as soon as the CUDA call has returned to Python. */
#include "record/steps.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/spool.h"
#include "record/calls.h"
#include "record/capture.h"
#include "record/cupti_source.h"
#include "record/stopwatch.h"
#include "stacks/pending_calls.h"
#include "stacks/stacks.h"

enum { PY_FILE_INPUT = 257 };
/* A look takes some 50 µs. Code that is generated anew in each step would otherwise ask for looks without end. */
enum { FREE_LOOKS = 4000 };
enum { PATIENCE_TICKS = 600 }; /* a minute, which is longer than most first steps compile */
typedef enum { WANTED_NO_MORE, WANTED, NEEDED_FOR_COUNTING } Wanted;

static struct {
    int (*Py_IsInitialized)(void);
    void *(*PyDict_New)(void);
    void *(*PyDict_GetItemString)(void *, const char *);
    void *(*PyRun_FileExFlags)(FILE *, const char *, int, void *, void *, int, void *);
    void *(*PyObject_CallFunction)(void *, const char *, ...);
    void (*Py_DecRef)(void *);
    void *(*PyInterpreterState_Get)(void);
    void *(*_PyInterpreterState_GetEvalFrameFunc)(void *);
    void (*_PyInterpreterState_SetEvalFrameFunc)(void *, void *);
    void *_PyEval_EvalFrameDefault;
} python;

static char *bootstrap_path;
static void *look; /* the Python function */
static atomic_bool observing, call_pending, new_stack, saw_step;
static _Atomic uint32_t launches, stretch, looks_left;

/* An exception that gets this far is the program's own, such as KeyboardInterrupt, and -1 passes it on. */
static int status_of(void *result) {
    python.Py_DecRef(result);
    return result ? 0 : -1;
}

static int load_observer(void) {
    FILE *file = fopen(bootstrap_path, "re");
    void *names = file ? python.PyDict_New() : NULL;
    int status =
        names ? status_of(python.PyRun_FileExFlags(file, bootstrap_path, PY_FILE_INPUT, names, names, 1, NULL)) : 0;
    look = names && status == 0 ? python.PyDict_GetItemString(names, "look") : NULL;
    observing = look != NULL;
    return status;
}

static int load_and_look(void) {
    int status = observing && !look ? load_observer() : 0;
    call_pending = false;
    if (!observing || !look) return status;
    return status_of(python.PyObject_CallFunction(look, "i", (int)atomic_exchange(&new_stack, false)));
}

/* Inside torch.compile, a frame evaluator of its own would try to compile the observer's functions. */
static int on_pending_call(void) {
    void *interpreter = python.PyInterpreterState_Get(), *plain = python._PyEval_EvalFrameDefault;
    void *evaluator = python._PyInterpreterState_GetEvalFrameFunc(interpreter);
    if (evaluator != plain) python._PyInterpreterState_SetEvalFrameFunc(interpreter, plain);
    int status = load_and_look();
    if (evaluator != plain) python._PyInterpreterState_SetEvalFrameFunc(interpreter, evaluator);
    return status;
}

static void ask_for_look(void) {
    if (!observing || atomic_exchange(&call_pending, true)) return;
    if (!python.Py_IsInitialized() || !pending_call_add(on_pending_call)) call_pending = false;
}

static bool find_python(void) {
#define LOAD(function) (python.function = dlsym(RTLD_DEFAULT, #function))
    return LOAD(Py_IsInitialized) && python.Py_IsInitialized() && LOAD(PyDict_New) && LOAD(PyDict_GetItemString) &&
           LOAD(PyRun_FileExFlags) && LOAD(PyObject_CallFunction) && LOAD(Py_DecRef) && LOAD(PyInterpreterState_Get) &&
           LOAD(_PyInterpreterState_GetEvalFrameFunc) && LOAD(_PyInterpreterState_SetEvalFrameFunc) &&
           LOAD(_PyEval_EvalFrameDefault);
}

void steps_begin(void) {
    const char *path = getenv("OVERLAPCHECK_STEPS");
    observing = path && find_python() && (bootstrap_path = strdup(path));
    if (!observing && capture_counts_boundaries())
        fputs("overlapcheck: This program runs no recent Python, so --skip and --steps have nothing to count. Name an "
              "NVTX "
              "range with --range, or use --delay and --duration.\n",
              stderr);
    if (observing && capture_counts_boundaries() && call_source == &cupti_source) cupti_source_watch(function_launches);
    looks_left = FREE_LOOKS;
    new_stack = true;
    ask_for_look();
}

HOT static void after_call(const Call *call) {
    if (calls_any_capturing()) return;
    /* Only a change matters, so threads may overwrite each other's count. */
    atomic_store_explicit(&launches, atomic_load_explicit(&launches, memory_order_relaxed) + 1, memory_order_relaxed);
    if (!observing) return;
    uint64_t stack = call->recorded ? call->record.stack : stacks_read();
    if (!stack || !looks_left || !spool_first_use(hash_step(RECORD_BOUNDARY, stack))) return;
    new_stack = true;
    looks_left--;
    ask_for_look();
}

/* Or the user would wait hours for a capture that cannot end. */
static void warn_of_no_steps(void) {
    static int ticks;
    if (observing && !saw_step && launches && capture_counts_boundaries() && ++ticks == PATIENCE_TICKS)
        fputs("overlapcheck: No step has been seen in the minute since the first launch. If the program is past its "
              "start-up, check --step-at, or use --range or --duration.\n",
              stderr);
}

static void on_tick(void) {
    warn_of_no_steps();
    if (looks_left < FREE_LOOKS) looks_left += 10;
    ask_for_look();
}

static void on_fork(void) { observing = false; }

bool steps_any_launch(void) { return launches != 0; }

/* Where launches are not seen, every pass is taken to have made some. */
EXPORT uint32_t overlapcheck_launches(void) { return capture_is_over() ? ++launches : launches; }

EXPORT void overlapcheck_describe_marker(int marker, const char *description) {
    spool_note("marker", description, marker);
}

EXPORT void overlapcheck_boundaries_missed(void) { stretch++; }

EXPORT Wanted overlapcheck_boundary(int marker, int is_step, int begins_step) {
    uint64_t reached_ns = now_ns();
    bool was_on = capture_is_on();
    if (is_step) saw_step = true;
    capture_on_boundary((uint32_t)marker, is_step, begins_step);
    if (was_on || capture_is_on()) {
        /* Switching tracing on or off takes a while, which belongs to no step. */
        uint64_t time_ns = was_on ? reached_ns : now_ns();
        BoundaryRecord record = {time_ns, (uint32_t)marker, spool_thread(), stretch, is_step && !capture_is_on()};
        SPOOL(record);
    }
    if (capture_is_over() && !stopwatch_is_running()) observing = false;
    return !observing ? WANTED_NO_MORE : capture_counts_boundaries() ? NEEDED_FOR_COUNTING : WANTED;
}

const Watcher steps_watcher = {
    .hears = function_launches, .after_call = after_call, .on_tick = on_tick, .on_fork = on_fork};
