#include "races/sanitizer_source.h"

#include <pthread.h>
#include <stdatomic.h>

#include "base/spool.h"
#include "races/graphs.h"
#include "races/modules.h"
#include "races/observer.h"
#include "races/operations.h"
#include "races/pass.h"
#include "record/calls.h"
#include "record/resources.h"

enum { MOST_CALLBACKS = 2048, MOST_CONTEXTS = 256 };

/* The API has no list of its functions, so each is described when it is first called. */
typedef struct {
    _Atomic enum { NEW, WATCHED, IGNORED } state;
    Function function;
    _Atomic uint64_t name_id;
} Known;

static void *subscriber;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Known in_driver[MOST_CALLBACKS], in_runtime[MOST_CALLBACKS];
static _Atomic(CUcontext) contexts[MOST_CONTEXTS]; /* a context's id is 1 + its place */
static _Atomic uint32_t correlation;
static __thread uint64_t launched_name;

static bool context_id(CUcontext context, uint32_t *id) {
    for (uint32_t i = 0; context && i < MOST_CONTEXTS; i++) {
        CUcontext known = contexts[i];
        if (!known && atomic_compare_exchange_strong(&contexts[i], &known, context)) known = context;
        if (known == context) return *id = i + 1, true;
    }
    return false;
}

static void retire_context(CUcontext context) {
    uint32_t id;
    if (context_id(context, &id)) contexts[id - 1] = (CUcontext)UINTPTR_MAX; /* the driver reuses its handle */
}

static bool stream_id(CUcontext context, CUstream stream, uint32_t *id) {
    unsigned long long unique;
    return (void)context, driver.cuStreamGetId(stream, &unique) == CUDA_SUCCESS && (*id = (uint32_t)unique, true);
}

static bool is_watched(Known *known, const char *name, bool is_driver) {
    if (known->state == NEW) {
        pthread_mutex_lock(&lock);
        if (known->state == NEW) {
            bool watched = is_driver ? function_describe(name, &known->function) : function_can_fail_in_runtime(name);
            known->state = watched ? WATCHED : IGNORED;
        }
        pthread_mutex_unlock(&lock);
    }
    return known->state == WATCHED;
}

static void on_call(Known *known, const SanitizerCall *call, bool is_driver) {
    if (!call->name || !is_watched(known, call->name, is_driver)) return;
    Callback callback = {
        .function = &known->function,
        .name = call->name,
        .name_id = &known->name_id,
        .entering = !call->leaving,
        .parameters = call->parameters,
        .result = call->leaving && call->result ? *call->result : CUDA_SUCCESS,
        .context = call->context,
        .correlation = ++correlation,
    };
    context_id(call->context, &callback.context_id);
    if (is_driver) calls_on_callback(&callback);
    else if (races_are_on()) calls_on_runtime_callback(&callback);
}

static void on_resource(uint32_t id, const void *data) {
    const SanitizerModule *module = data;
    switch (id) {
    case RESOURCE_MODULE_LOADED: {
        bool ignored = calls_ignore(true);
        modules_on_loaded(module);
        calls_ignore(ignored);
        break;
    }
    case RESOURCE_MODULE_UNLOADING: modules_on_unloading(module->module); break;
    case RESOURCE_STREAM_DESTROYING: resources_on_stream_destroyed(); break;
    case RESOURCE_CONTEXT_DESTROYING:
        resources_on_context_destroyed(*(const CUcontext *)data);
        retire_context(*(const CUcontext *)data);
        break;
    }
}

static void on_callback(void *unused, uint32_t domain, uint32_t id, const void *data) {
    const SanitizerLaunch *launch = data;
    const SanitizerNode *node = data;
    (void)unused;
    if (domain == DOMAIN_DRIVER_API && id < MOST_CALLBACKS) on_call(&in_driver[id], data, true);
    else if (domain == DOMAIN_RUNTIME_API && id < MOST_CALLBACKS) on_call(&in_runtime[id], data, false);
    else if (domain == DOMAIN_RESOURCE) on_resource(id, data);
    else if (domain == DOMAIN_LAUNCH && id == LAUNCH_BEGIN) {
        if (!calls_are_ignored()) launched_name = spool_text(launch->name);
        observer_on_kernel(launch, 0);
    } else if (domain == DOMAIN_GRAPHS && id == GRAPHS_NODE_LAUNCH_BEGIN && node->type == CU_GRAPH_NODE_TYPE_KERNEL) {
        observer_on_kernel(&node->launch, graphs_tag_of(node));
    }
}

static bool attach(bool for_races) {
    const uint32_t domains[] = {DOMAIN_DRIVER_API, DOMAIN_RUNTIME_API, DOMAIN_RESOURCE, DOMAIN_LAUNCH, DOMAIN_GRAPHS};
    int result = sanitizer.Subscribe(&subscriber, on_callback, NULL);
    for (size_t i = 0; !result && i < COUNT(domains); i++) result = sanitizer.EnableDomain(1, subscriber, domains[i]);
    if (result) spool_note("failure", "the Sanitizer API refused to subscribe", result);
    return (void)for_races, !result;
}

static void detach(void) { sanitizer.Unsubscribe(subscriber); }

static bool start(void) { return calls_set_recording(true), true; }

/* The callbacks stay on, because each patched kernel must still be told that it is not observed. */
static void stop(void) { calls_set_recording(false); }

static void flush(bool forced) { (void)forced; }

const CallSource sanitizer_source = {attach, detach, start, stop, flush, context_id, stream_id};

static void write_kernel(const Call *call) {
    Role role = call->function->role;
    bool executed = call->record.result == CUDA_SUCCESS && !call->record.captured;
    if (executed && (role == ROLE_OPAQUE_WORK || (role_launches(role) && role != ROLE_LAUNCH_GRAPH)))
        operations_write_kernel(call, launched_name);
    launched_name = 0;
}

static bool hears(const Function *function) { return (void)function, sanitizer_is_loaded(); }

const Watcher launched_kernels_watcher = {.hears = hears, .on_exit = write_kernel};
