#include "record/cupti_source.h"

#include "base/spool.h"
#include "record/activities.h"
#include "record/calls.h"
#include "record/graph_nodes.h"
#include "record/resources.h"

enum { MOST_CALLBACKS = 2048 };

static CUpti_SubscriberHandle subscriber;
static Function functions[MOST_CALLBACKS]; /* by callback id; no name if it is not watched */
static bool runtime_watched[MOST_CALLBACKS];
static _Atomic uint64_t name_ids[MOST_CALLBACKS];

static void on_api_callback(CUpti_CallbackDomain domain, CUpti_CallbackId id, const CUpti_CallbackData *data) {
    bool entering = data->callbackSite == CUPTI_API_ENTER;
    Callback callback = {
        .function = &functions[id],
        .name = data->functionName,
        .name_id = &name_ids[id],
        .entering = entering,
        .parameters = data->functionParams,
        .result = entering ? CUDA_SUCCESS : *(const CUresult *)data->functionReturnValue,
        .context = data->context,
        .context_id = data->context ? data->contextUid : 0,
        .correlation = data->correlationId,
    };
    if (domain == CUPTI_CB_DOMAIN_RUNTIME_API) calls_on_runtime_callback(&callback);
    else if (functions[id].name) calls_on_callback(&callback);
}

static void on_resource_callback(CUpti_CallbackId id, const CUpti_ResourceData *data) {
    switch (id) {
    case CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING: resources_on_context_destroyed(data->context); break;
    case CUPTI_CBID_RESOURCE_STREAM_DESTROY_STARTING: resources_on_stream_destroyed(); break;
    case CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED: graph_nodes_on_created(data->resourceDescriptor); break;
    case CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED: graph_nodes_on_cloned(data->resourceDescriptor); break;
    }
}

HOT static void CUPTIAPI on_callback(void *unused, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data) {
    (void)unused;
    if (domain == CUPTI_CB_DOMAIN_DRIVER_API || domain == CUPTI_CB_DOMAIN_RUNTIME_API) {
        if (id < MOST_CALLBACKS) on_api_callback(domain, id, data);
    } else if (domain == CUPTI_CB_DOMAIN_RESOURCE) {
        on_resource_callback(id, data);
    }
}

static void switch_chosen(bool (*chosen)(const Function *function), bool on) {
    for (uint32_t id = 1; id < MOST_CALLBACKS; id++)
        if (functions[id].name && chosen(&functions[id]))
            cupti.cuptiEnableCallback(on || function_is_always_watched(&functions[id]), subscriber,
                                      CUPTI_CB_DOMAIN_DRIVER_API, id);
}

void cupti_source_watch(bool (*chosen)(const Function *function)) { switch_chosen(chosen, true); }

void cupti_source_unwatch(bool (*chosen)(const Function *function)) {
    switch_chosen(chosen, false);
    calls_forget_unfinished();
}

static const char *name_of(CUpti_CallbackDomain domain, uint32_t id) {
    const char *name = NULL;
    return cupti.cuptiGetCallbackName(domain, id, &name) == CUPTI_SUCCESS ? name : NULL;
}

static void detach(void) { cupti.cuptiUnsubscribe(subscriber); }

/* On from the start, because a program makes its graphs long before the steps that are recorded. */
static void watch_graph_nodes(bool on) {
    cupti.cuptiEnableCallback(on, subscriber, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED);
    cupti.cuptiEnableCallback(on, subscriber, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED);
}

static bool attach(bool for_races) {
    if (!cupti_succeeded(cupti.cuptiSubscribe(&subscriber, on_callback, NULL), "subscribing to CUPTI")) return false;
    for (uint32_t id = 1; id < MOST_CALLBACKS; id++) {
        const char *in_runtime = name_of(CUPTI_CB_DOMAIN_RUNTIME_API, id);
        const char *in_driver = name_of(CUPTI_CB_DOMAIN_DRIVER_API, id);
        Function function;
        bool watched = in_driver && function_describe(in_driver, &function) && (for_races || !function.races_only);
        functions[id] = watched ? function : (Function){.name = NULL};
        runtime_watched[id] = in_runtime && function_can_fail_in_runtime(in_runtime);
        name_ids[id] = 0;
    }
    cupti_source_watch(function_is_always_watched);
    cupti.cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING);
    watch_graph_nodes(!for_races);
    if (activities_attach()) return true;
    detach();
    return false;
}

static void switch_callbacks(bool on) {
    calls_set_recording(on);
    for (uint32_t id = 1; id < MOST_CALLBACKS; id++) {
        if (functions[id].name && !function_is_always_watched(&functions[id]))
            cupti.cuptiEnableCallback(on, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id);
        if (runtime_watched[id]) cupti.cuptiEnableCallback(on, subscriber, CUPTI_CB_DOMAIN_RUNTIME_API, id);
    }
    cupti.cuptiEnableCallback(on, subscriber, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_STREAM_DESTROY_STARTING);
    calls_forget_unfinished();
}

static bool start(void) {
    if (!activities_enable(true)) return false;
    switch_callbacks(true);
    return true;
}

static void stop(void) {
    switch_callbacks(false);
    watch_graph_nodes(false);
    activities_enable(false);
}

static bool context_id(CUcontext context, uint32_t *id) {
    return cupti.cuptiGetContextId(context, id) == CUPTI_SUCCESS;
}

static bool stream_id(CUcontext context, CUstream stream, uint32_t *id) {
    bool per_thread = stream == CU_STREAM_PER_THREAD, is_default = per_thread || stream == CU_STREAM_LEGACY;
    return cupti.cuptiGetStreamIdEx(context, is_default ? NULL : stream, per_thread, id) == CUPTI_SUCCESS;
}

const CallSource cupti_source = {attach, detach, start, stop, activities_flush, context_id, stream_id};
