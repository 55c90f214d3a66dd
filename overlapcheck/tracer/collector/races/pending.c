#include "races/pending.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "base/spool.h"
#include "races/host_uses.h"
#include "record/resources.h"

enum { MOST_MARKERS = 2048 };

/* A stream's tail or an event's record, with the guarded copies that are ordered before it. */
typedef struct {
    uint64_t name; /* a stream's id or an event's handle */
    uint32_t context;
    bool is_stream;
    StreamKind kind;
    GuardSet after;
} Marker;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Marker markers[MOST_MARKERS];
static atomic_size_t count;
static atomic_bool closed, has_green_contexts;

static void unite(GuardSet *into, const GuardSet *other) {
    for (int i = 0; i < GUARD_WORDS; i++) into->words[i] |= other->words[i];
}

static bool is_empty(const GuardSet *set) { return !memcmp(set, &(GuardSet){{0}}, sizeof *set); }

static void drop(GuardSet done, bool awaited) {
    if (is_empty(&done)) return;
    guards_release(&done, awaited);
    for (size_t i = count; i-- > 0;) {
        for (int word = 0; word < GUARD_WORDS; word++) markers[i].after.words[word] &= ~done.words[word];
        if (is_empty(&markers[i].after)) markers[i] = markers[--count];
    }
}

static Marker *find(uint64_t name, bool is_stream) {
    for (size_t i = 0; i < count; i++)
        if (markers[i].name == name && markers[i].is_stream == is_stream) return &markers[i];
    return NULL;
}

static void keep(const Marker *marker) {
    Marker *known = find(marker->name, marker->is_stream);
    if (is_empty(&marker->after)) {
        if (known) *known = markers[--count];
    } else if (known || count < MOST_MARKERS) {
        *(known ? known : &markers[count++]) = *marker;
    } else {
        drop(marker->after, false);
    }
}

/* Takes the lock, and returns the tail of the call's stream with this call added to it. */
static Marker lock_tail(const Call *call) {
    unsigned flags = 0;
    bool legacy = call->stream == CU_STREAM_LEGACY;
    if (!legacy && call->stream != CU_STREAM_PER_THREAD) driver.cuStreamGetFlags(call->stream, &flags);
    StreamKind kind = legacy ? STREAM_LEGACY : flags & CU_STREAM_NON_BLOCKING ? STREAM_NON_BLOCKING : STREAM_BLOCKING;
    Marker tail = {call->record.stream, call->record.context, true, kind, {{0}}};
    pthread_mutex_lock(&lock);
    for (const Marker *other = markers; other < markers + count; other++) {
        bool fenced = kind != STREAM_NON_BLOCKING && other->kind != STREAM_NON_BLOCKING &&
                      (legacy || other->kind == STREAM_LEGACY) && other->context == tail.context;
        if (other->is_stream && (other->name == tail.name || fenced)) unite(&tail.after, &other->after);
    }
    return tail;
}

static void unlock_tail(const Marker *tail) {
    keep(tail);
    pthread_mutex_unlock(&lock);
}

bool pending_add(const Call *call, Guard guard) {
    Marker tail = lock_tail(call);
    int number = closed ? -1 : guards_add(guard);
    if (number >= 0) tail.after.words[number / 64] |= UINT64_C(1) << number % 64;
    unlock_tail(&tail);
    return number >= 0 || closed;
}

void pending_on_work(const Call *call) {
    if (!count) return;
    Marker tail = lock_tail(call);
    unlock_tail(&tail);
}

void pending_on_record(const Call *call) {
    if (!count) return;
    Marker tail = lock_tail(call);
    keep(&tail);
    tail.name = call->record.event, tail.is_stream = false;
    /* Another thread may be waiting for the event's earlier record. */
    const Marker *earlier = find(tail.name, false);
    if (earlier) unite(&tail.after, &earlier->after);
    unlock_tail(&tail);
}

void pending_on_stream_wait(const Call *call) {
    if (!count) return;
    Marker tail = lock_tail(call);
    const Marker *record = find(call->record.event, false);
    if (record) unite(&tail.after, &record->after);
    unlock_tail(&tail);
}

void pending_stream_done(const Call *call) {
    if (!count) return;
    drop(lock_tail(call).after, call->function->role == ROLE_AWAIT_STREAM);
    pthread_mutex_unlock(&lock);
}

void pending_before_signal(Call *call) {
    if (!count || resources_is_capturing(call->stream)) return;
    resources_identify_stream(call);
    pending_stream_done(call);
}

void pending_event_done(uint64_t event) {
    if (!count) return;
    pthread_mutex_lock(&lock);
    const Marker *record = find(event, false);
    if (record) drop(record->after, true);
    pthread_mutex_unlock(&lock);
}

static void lift_streams_of(uint32_t context) {
    GuardSet done = {{0}};
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < count; i++)
        if (!context || markers[i].context == context) unite(&done, &markers[i].after);
    drop(done, context != 0);
    pthread_mutex_unlock(&lock);
}

void pending_context_done(const Call *call) {
    const cuCtxSynchronize_v2_params *named = strstr(call->function->name, "_v2") ? call->parameters : NULL;
    bool elsewhere = named && named->ctx && named->ctx != call->context;
    lift_streams_of(elsewhere || has_green_contexts ? 0 : call->record.context);
}

void pending_on_green_context(void) { has_green_contexts = true; }

void pending_all_done(void) { lift_streams_of(0); }

void pending_close(void) {
    closed = true;
    pending_all_done();
}

void pending_range_done(uint64_t address, uint64_t bytes) {
    host_uses_end(address, bytes);
    pthread_mutex_lock(&lock);
    drop(guards_within(address, bytes), false);
    pthread_mutex_unlock(&lock);
}
