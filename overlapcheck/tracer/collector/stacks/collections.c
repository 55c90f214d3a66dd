/* The collector never takes the GIL: it asks the main thread, by a pending call, to add a function to gc.callbacks. */
#include "stacks/collections.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <string.h>

#include "base/spool.h"
#include "stacks/pending_calls.h"
#include "stacks/stacks.h"

/* Young collections come by the thousand, each at another line, and are too short to matter one by one. */
#define SHORTEST_WITH_STACK_NS UINT64_C(200000)

typedef struct Object Object;

typedef struct {
    const char *name;
    Object *(*function)(Object *self, Object *arguments);
    int flags;
    const char *documentation;
} Method;

static struct {
    Object *(*PyImport_ImportModule)(const char *name);
    Object *(*PyObject_GetAttrString)(Object *object, const char *name);
    Object *(*PyCFunction_NewEx)(Method *method, Object *self, Object *module);
    int (*PyList_Append)(Object *list, Object *item);
    int (*PyArg_ParseTuple)(Object *arguments, const char *format, ...);
    Object *(*PyDict_GetItemString)(Object *dictionary, const char *key);
    long (*PyLong_AsLong)(Object *number);
    Object *(*Py_BuildValue)(const char *format, ...);
    void (*Py_DecRef)(Object *object);
    void (*PyErr_Clear)(void);
} api;

static atomic_bool recording, requested;

static Object *on_collection(Object *self, Object *arguments) {
    static uint64_t start_ns; /* collections do not overlap */
    const char *phase;
    Object *details;
    (void)self;
    if (!api.PyArg_ParseTuple(arguments, "sO", &phase, &details)) return NULL;
    if (strcmp(phase, "start") == 0) {
        start_ns = recording ? now_ns() : 0;
    } else if (recording && start_ns) {
        Object *generation = api.PyDict_GetItemString(details, "generation");
        CollectionRecord record = {.start_ns = start_ns, .end_ns = now_ns(), .tid = spool_thread()};
        record.generation = generation ? (uint32_t)api.PyLong_AsLong(generation) : 0;
        if (record.end_ns - start_ns >= SHORTEST_WITH_STACK_NS) record.stack = python_stack();
        SPOOL(record);
    }
    return api.Py_BuildValue("");
}

static int add_callback(void) {
    enum { TAKES_A_TUPLE = 1 };
    static Method method = {"overlapcheck_on_collection", on_collection, TAKES_A_TUPLE, NULL};
    Object *module = api.PyImport_ImportModule("gc");
    Object *callbacks = module ? api.PyObject_GetAttrString(module, "callbacks") : NULL;
    Object *function = callbacks ? api.PyCFunction_NewEx(&method, NULL, NULL) : NULL;
    if (!function || api.PyList_Append(callbacks, function) != 0) api.PyErr_Clear();
    api.Py_DecRef(function), api.Py_DecRef(callbacks), api.Py_DecRef(module);
    return 0;
}

static bool load_api(void) {
#define LOAD(function) (api.function = dlsym(RTLD_DEFAULT, #function))
    return LOAD(PyImport_ImportModule) && LOAD(PyObject_GetAttrString) && LOAD(PyCFunction_NewEx) &&
           LOAD(PyList_Append) && LOAD(PyArg_ParseTuple) && LOAD(PyDict_GetItemString) && LOAD(PyLong_AsLong) &&
           LOAD(Py_BuildValue) && LOAD(Py_DecRef) && LOAD(PyErr_Clear);
}

void collections_attach(void) {
    if (!atomic_exchange(&requested, true) && load_api()) pending_call_add(add_callback);
}

void collections_record(bool on) { recording = on; }
