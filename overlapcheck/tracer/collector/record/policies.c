/* Records L2 access-policy windows, the set-aside, resets, memory sync domains, and who writes over a link. */
#include <stdatomic.h>
#include <string.h>

#include "base/spool.h"
#include "record/capture.h"
#include "record/functions.h"
#include "record/remote_memory.h"

/* Frees are not subtracted, so this bounds the data that kernels can touch. */
static _Atomic uint64_t allocated_bytes;
static atomic_bool has_windows;

static PolicyRecord new_policy(const Call *call, Setting setting, Scope scope) {
    CUdevice device = 0;
    driver.cuCtxGetDevice(&device);
    uint32_t stream = scope == SCOPE_STREAM || scope == SCOPE_LAUNCH ? call->record.stream : NO_STREAM;
    return (PolicyRecord){.correlation = call->record.correlation,
                          .setting = setting,
                          .scope = scope,
                          .ordinal = (uint32_t)device,
                          .stream = stream};
}

/* Read back, because the driver rounds the request and its default is not zero. */
static void write_set_aside(const Call *call, bool changed) {
    bool first = spool_first_use(hash_step(hash_step(RECORD_POLICY, 1), (uintptr_t)call->context));
    size_t bytes;
    if (!(first || changed) || driver.cuCtxGetLimit(&bytes, CU_LIMIT_PERSISTING_L2_CACHE_SIZE) != CUDA_SUCCESS) return;
    PolicyRecord record = new_policy(call, POLICY_SET_ASIDE, SCOPE_CONTEXT);
    record.bytes = bytes;
    SPOOL(record);
}

/* Rounded up to a whole MiB and written once for each such size, up to one that no L2 holds. */
static void write_allocated(const Call *call) {
    enum { MIB = 1 << 20, MOST_MIB = 512 };
    uint64_t mib = (allocated_bytes + MIB - 1) / MIB;
    if (mib > MOST_MIB) mib = MOST_MIB;
    if (!has_windows || !mib || capture_began_late()) return;
    if (!spool_first_use(hash_step(hash_step(RECORD_POLICY, 2), mib))) return;
    PolicyRecord record = new_policy(call, POLICY_ALLOCATED, SCOPE_CONTEXT);
    record.bytes = mib * MIB;
    SPOOL(record);
}

/* Each of these functions but the pitched one has its size as the second argument. */
static void count_allocation(const Call *call) {
    const char *name = call->function->name;
    if (call->record.result != CUDA_SUCCESS || strncmp(name, "cuMem", 5) != 0) return;
    const cuMemAllocPitch_v2_params *pitched = call->parameters;
    if (!strcmp(name, "cuMemAllocPitch_v2")) allocated_bytes += *pitched->pPitch * pitched->Height;
    else if (!strcmp(name, "cuMemCreate") || (!strncmp(name, "cuMemAlloc", 10) && !strstr(name, "Host")))
        allocated_bytes += ((const cuMemAlloc_v2_params *)call->parameters)->bytesize;
    else return;
    write_allocated(call);
}

static void write_attribute(const Call *call, Scope scope, CUlaunchAttributeID id,
                            const CUlaunchAttributeValue *value) {
    PolicyRecord record;
    if (!value) return;
    switch (id) {
    case CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW:
        has_windows = true;
        write_set_aside(call, false);
        write_allocated(call);
        record = new_policy(call, POLICY_WINDOW, scope);
        record.address = (uintptr_t)value->accessPolicyWindow.base_ptr;
        record.bytes = value->accessPolicyWindow.num_bytes;
        record.hit_ratio = value->accessPolicyWindow.hitRatio;
        record.persisting = value->accessPolicyWindow.hitProp == CU_ACCESS_PROPERTY_PERSISTING;
        break;
    case CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN:
        record = new_policy(call, POLICY_SYNC_DOMAIN, scope);
        record.domain = value->memSyncDomain;
        break;
    case CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP:
        record = new_policy(call, POLICY_SYNC_DOMAIN_MAP, scope);
        record.default_domain = value->memSyncDomainMap.default_;
        record.remote_domain = value->memSyncDomainMap.remote;
        break;
    default: return;
    }
    SPOOL(record);
}

static bool read_attribute(const Call *call, CUlaunchAttributeID id, CUlaunchAttributeValue *value) {
    return driver.cuStreamGetAttribute(call->stream, id, value) == CUDA_SUCCESS;
}

static bool is_default_map(CUlaunchMemSyncDomainMap map) { return map.default_ == 0 && map.remote == 1; }

static void read_stream(const Call *call, bool defaults_too) {
    CUlaunchAttributeValue value;
    CUlaunchAttributeID id = CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW;
    if (read_attribute(call, id, &value) && (defaults_too || value.accessPolicyWindow.num_bytes))
        write_attribute(call, SCOPE_STREAM, id, &value);
    id = CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN;
    if (read_attribute(call, id, &value) && (defaults_too || value.memSyncDomain != CU_LAUNCH_MEM_SYNC_DOMAIN_DEFAULT))
        write_attribute(call, SCOPE_STREAM, id, &value);
    id = CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP;
    if (read_attribute(call, id, &value) && (defaults_too || !is_default_map(value.memSyncDomainMap)))
        write_attribute(call, SCOPE_STREAM, id, &value);
}

/* A capture that began late has missed the calls that gave the stream its policies. */
static void on_new_stream(const Call *call) {
    bool is_default = call->stream == CU_STREAM_LEGACY || call->stream == CU_STREAM_PER_THREAD;
    if (capture_began_late() && !is_default && call->function->role != ROLE_STREAM_ATTRIBUTE) read_stream(call, false);
}

/* Only a kernel's first launch on each stream is examined, which keeps the cost off the program's loop. */
HOT static void examine_launch(const Call *call, CUfunction function, void **arguments, void **extra) {
    if (call->record.result != CUDA_SUCCESS || call->record.captured) return;
    if (!spool_first_use(hash_step(hash_step(RECORD_POLICY, (uintptr_t)function), call->record.stream))) return;
    write_set_aside(call, false);
    if (!launch_reaches_remote_memory(function, arguments, extra)) return;
    PolicyRecord record = new_policy(call, POLICY_REMOTE_MEMORY, SCOPE_LAUNCH);
    SPOOL(record);
}

/* A setting that the driver refused is recorded as well: its call holds the result. */
HOT static void write_settings(const Call *call) {
    const CUlaunchConfig *launch;
    const cuLaunchKernel_params *plain = call->parameters;
    const cuLaunchCooperativeKernel_params *cooperative = call->parameters;
    const cuLaunchKernelEx_params *extended = call->parameters;
    const cuStreamSetAttribute_params *stream = call->parameters;
    const cuGraphKernelNodeSetAttribute_params *node = call->parameters;
    const cuCtxSetLimit_params *limit = call->parameters;
    switch (call->function->role) {
    case ROLE_LAUNCH: examine_launch(call, plain->f, plain->kernelParams, plain->extra); break;
    case ROLE_LAUNCH_COOPERATIVE: examine_launch(call, cooperative->f, cooperative->kernelParams, NULL); break;
    case ROLE_LAUNCH_EX:
        examine_launch(call, extended->f, extended->kernelParams, extended->extra);
        launch = extended->config;
        for (unsigned i = 0; launch && launch->attrs && i < launch->numAttrs; i++)
            write_attribute(call, call->record.captured ? SCOPE_GRAPH_NODE : SCOPE_LAUNCH, launch->attrs[i].id,
                            &launch->attrs[i].value);
        break;
    case ROLE_STREAM_ATTRIBUTE: write_attribute(call, SCOPE_STREAM, stream->attr, stream->param); break;
    case ROLE_COPY_ATTRIBUTES:
        if (call->record.stream != NO_STREAM) read_stream(call, true);
        break;
    case ROLE_NODE_ATTRIBUTE: write_attribute(call, SCOPE_GRAPH_NODE, node->attr, node->value); break;
    case ROLE_SET_LIMIT:
        if (limit->limit == CU_LIMIT_PERSISTING_L2_CACHE_SIZE) write_set_aside(call, true);
        break;
    case ROLE_RESET_L2: {
        PolicyRecord record = new_policy(call, POLICY_RESET, SCOPE_CONTEXT);
        SPOOL(record);
        break;
    }
    default: count_allocation(call);
    }
}

/* A graph that is built before the capture begins keeps its nodes' policies. */
HOT static void after_call(const Call *call) {
    bool sets_node = call->function->role == ROLE_NODE_ATTRIBUTE && call->record.result == CUDA_SUCCESS;
    if (sets_node && !call->recorded) write_settings(call);
}

const Watcher policies_watcher = {.on_exit = write_settings, .after_call = after_call, .on_new_stream = on_new_stream};
