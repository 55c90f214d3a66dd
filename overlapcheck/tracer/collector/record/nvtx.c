#include "record/nvtx.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#include "base/spool.h"
#include "base/utf8.h"
#include "record/capture.h"
#include "record/nccl.h"

enum { DEEPEST = 256, LONGEST_NAME = 512 };

/* A range's id says what its closing has to do. */
#define RECORDED (UINT64_C(1) << 62)
#define STEP (UINT64_C(1) << 61)

/* The handle of a domain or of a registered string is its text. The default domain's is null. */
typedef const char *Domain;

static _Atomic uint64_t ranges_opened;
static __thread struct {
    int depth;
    struct {
        Domain domain;
        const char *registered_name; /* which outlives the call that gave it */
        uint64_t id;
    } open[DEEPEST];
} pushed;

static uint64_t open_range(Domain domain, const char *name) {
    uint64_t id = capture_on_range_open(name) ? STEP : 0;
    if (!capture_is_on()) return 1;
    id |= RECORDED | ++ranges_opened;
    RangeRecord record = {id, 0, spool_text(name), spool_text(domain), spool_thread(), 0};
    record.time_ns = now_ns();
    SPOOL(record);
    return id;
}

static void close_range(uint64_t id) {
    if (!(id & RECORDED) || !capture_is_on()) return;
    RangeRecord record = {.id = id, .time_ns = now_ns(), .closes = 1};
    SPOOL(record);
    if (id & STEP) capture_on_step_closed();
}

static int push(Domain domain, const char *name) {
    int depth = pushed.depth++;
    if (depth >= DEEPEST) return depth;
    pushed.open[depth].domain = domain, pushed.open[depth].registered_name = NULL;
    pushed.open[depth].id = open_range(domain, name);
    return depth;
}

/* Each domain has its own stack of ranges. */
static int pop(Domain domain) {
    if (pushed.depth > DEEPEST) return --pushed.depth;
    int i = pushed.depth - 1;
    while (i >= 0 && pushed.open[i].domain != domain) i--;
    if (i < 0) return -1;
    close_range(pushed.open[i].id);
    memmove(&pushed.open[i], &pushed.open[i + 1], (size_t)(--pushed.depth - i) * sizeof *pushed.open);
    return pushed.depth;
}

static const char *narrow(const wchar_t *wide, char text[LONGEST_NAME]) {
    size_t used = 0;
    for (; wide && *wide && used + 5 <= LONGEST_NAME; wide++) used += put_utf8(text + used, (uint32_t)*wide);
    text[used] = 0;
    return text;
}

static const char *message(const nvtxEventAttributes_t *event, char text[LONGEST_NAME]) {
    switch (event ? event->messageType : NVTX_MESSAGE_UNKNOWN) {
    case NVTX_MESSAGE_TYPE_ASCII: return event->message.ascii;
    case NVTX_MESSAGE_TYPE_UNICODE: return narrow(event->message.unicode, text);
    case NVTX_MESSAGE_TYPE_REGISTERED: return (const char *)event->message.registered;
    default: return NULL;
    }
}

/* Modules that create a domain of the same name share it. */
static Domain create_domain(const char *name) {
    typedef struct Node {
        struct Node *next;
        char name[];
    } Node;
    static _Atomic(Node *) domains;
    if (!name) return NULL;
    Node *fresh = NULL, *first = domains;
    do {
        for (Node *node = first; node; node = node->next)
            if (strcmp(node->name, name) == 0) return free(fresh), node->name;
        if (!fresh && !(fresh = malloc(sizeof *fresh + strlen(name) + 1))) return NULL;
        strcpy(fresh->name, name);
        fresh->next = first;
    } while (!atomic_compare_exchange_strong(&domains, &first, fresh));
    return fresh->name;
}

#define SCRATCH (char[LONGEST_NAME]){0}

static int push_event_in(Domain domain, const nvtxEventAttributes_t *event) {
    enum { EXTENDED_PAYLOAD = (int32_t)0xDFBD0009 };
    const char *name = message(event, SCRATCH);
    int depth = push(domain, name);
    if (name && depth < DEEPEST && event->messageType == NVTX_MESSAGE_TYPE_REGISTERED)
        pushed.open[depth].registered_name = name;
    if (name && event->payloadType == EXTENDED_PAYLOAD && event->reserved0 > 0)
        nccl_on_payload(domain, name, (const NvtxPayload *)(uintptr_t)event->payload.ullValue);
    return depth;
}
/* A communicator has its id only once it is made, so NCCL gives that payload at the end of the range. */
static int pop_payload(Domain domain, const NvtxPayload *payloads, size_t count) {
    int top = pushed.depth - 1;
    if (count && top >= 0 && top < DEEPEST && pushed.open[top].domain == domain)
        nccl_on_payload(domain, pushed.open[top].registered_name, payloads);
    return pop(domain);
}
static int push_event(const nvtxEventAttributes_t *event) { return push_event_in(NULL, event); }
static int push_ascii(const char *name) { return push(NULL, name); }
static int push_wide(const wchar_t *name) { return push(NULL, narrow(name, SCRATCH)); }
static int push_payload(Domain domain) { return push(domain, NULL); }
static int pop_default(void) { return pop(NULL); }
static uint64_t start_event_in(Domain domain, const nvtxEventAttributes_t *event) {
    return open_range(domain, message(event, SCRATCH));
}
static uint64_t start_event(const nvtxEventAttributes_t *event) { return start_event_in(NULL, event); }
static uint64_t start_ascii(const char *name) { return open_range(NULL, name); }
static uint64_t start_wide(const wchar_t *name) { return open_range(NULL, narrow(name, SCRATCH)); }
static void end_in(Domain domain, uint64_t id) { (void)domain, close_range(id); }
static const char *register_ascii(Domain domain, const char *text) { return (void)domain, text ? strdup(text) : NULL; }
static const char *register_wide(Domain domain, const wchar_t *text) {
    return register_ascii(domain, narrow(text, SCRATCH));
}
static Domain create_wide_domain(const wchar_t *name) { return create_domain(narrow(name, SCRATCH)); }
static uint8_t domain_is_enabled(void) { return 1; }

static void name_thread(uint32_t tid, const char *name) {
    ThreadRecord record = {spool_text(name), tid, 0};
    SPOOL(record);
}

typedef struct {
    NvtxCallbackModule module;
    unsigned slot;
    NvtxFunctionPointer function;
} Handler;

#define CORE(name, function) {NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_##name, (NvtxFunctionPointer)function}
#define CORE2(name, function) {NVTX_CB_MODULE_CORE2, NVTX_CBID_CORE2_##name, (NvtxFunctionPointer)function}

static const Handler HANDLERS[] = {
    CORE(RangePushEx, push_event),
    CORE(RangePushA, push_ascii),
    CORE(RangePushW, push_wide),
    CORE(RangePop, pop_default),
    CORE(RangeStartEx, start_event),
    CORE(RangeStartA, start_ascii),
    CORE(RangeStartW, start_wide),
    CORE(RangeEnd, close_range),
    CORE(NameOsThreadA, name_thread),
    CORE2(DomainRangePushEx, push_event_in),
    CORE2(DomainRangePop, pop),
    CORE2(DomainRangeStartEx, start_event_in),
    CORE2(DomainRangeEnd, end_in),
    CORE2(DomainRegisterStringA, register_ascii),
    CORE2(DomainRegisterStringW, register_wide),
    CORE2(DomainCreateA, create_domain),
    CORE2(DomainCreateW, create_wide_domain),
};

bool nvtx_install(const NvtxExportTableCallbacks *module) {
    for (size_t i = 0; i < COUNT(HANDLERS); i++) {
        NvtxFunctionTable table;
        unsigned size;
        if (!module->GetModuleFunctionTable(HANDLERS[i].module, &table, &size)) continue;
        if (HANDLERS[i].slot < size && table[HANDLERS[i].slot]) *table[HANDLERS[i].slot] = HANDLERS[i].function;
    }
    return true;
}

/* The start of nvtxExtModuleInfo_t, and the slots of its payload extension, which older headers lack. */
typedef struct {
    uint16_t nvtx_version, bytes, module, compatibility;
    size_t segment_count;
    struct {
        size_t id, slot_count;
        intptr_t *slots;
    } *segments;
} Extension;
enum { PAYLOAD_EXTENSION = 2, PUSH_PAYLOAD = 3, POP_PAYLOAD = 4, DOMAIN_IS_ENABLED = 7 };

/* The `nvtx` package drops every range of a domain that no tool reports as enabled. */
EXPORT int InitializeInjectionNvtxExtension(Extension *extension) {
    if (extension->module == PAYLOAD_EXTENSION && extension->segment_count &&
        extension->segments->slot_count > DOMAIN_IS_ENABLED) {
        intptr_t *slots = extension->segments->slots;
        slots[PUSH_PAYLOAD] = (intptr_t)push_payload, slots[POP_PAYLOAD] = (intptr_t)pop_payload;
        slots[DOMAIN_IS_ENABLED] = (intptr_t)domain_is_enabled;
    }
    return 1;
}

/* For Python code that stands in for an NVTX binding during an in-process recording. */
EXPORT void overlapcheck_push(const char *domain, const char *name) { push(create_domain(domain), name); }
EXPORT void overlapcheck_pop(const char *domain) { pop(create_domain(domain)); }
