/* Buffers records and appends them to this process's file. Any thread may call these. */
#pragma once
#include <errno.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stddef.h>
#include <time.h>

#include "base/records.h"

#define EXPORT __attribute__((visibility("default")))
/* For functions that run at every launch, so that the linker puts them on the same few pages. A framework runs so much
 * code between two launches that each page costs a TLB miss. */
#define HOT __attribute__((hot))
#define COUNT(array) (sizeof(array) / sizeof *(array))

/* Changes with each new file, so that a cache of what was already written can tell that it is stale. */
extern _Atomic uint32_t spool_generation;

void spool_open(const char *folder);
void spool_close(void);
void spool_forget_parent(void);
bool spool_is_open(void);
void spool_add(RecordType type, const void *records, size_t record_bytes, size_t count);
void spool_flush(void);
void spool_mark_complete(void);

/* True if `id` is not known to be in the file. Writing something twice is harmless. */
bool spool_first_use(uint64_t id);
uint64_t spool_bytes(const void *text, size_t bytes);
uint64_t spool_text(const char *text);
void spool_note(const char *key, const char *text, int64_t number);
/* The calling thread's id. Its name is written on first use. */
uint32_t spool_thread(void);

/* The record's structure decides its type. */
#define SPOOL_ALL(records, count) spool_add(RECORD_TYPE_OF(*(records)), records, sizeof *(records), count)
#define SPOOL(record) SPOOL_ALL(&(record), 1)

static inline uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* A deadline for the timed waits on locks and semaphores, which go by the wall clock. */
static inline struct timespec after_ns(uint64_t wait_ns) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    wait_ns += (uint64_t)until.tv_nsec;
    return (struct timespec){until.tv_sec + (time_t)(wait_ns / 1000000000), (long)(wait_ns % 1000000000)};
}

/* False if `until_ns` came first. */
static inline bool wait_until(sem_t *semaphore, uint64_t until_ns) {
    uint64_t now = now_ns();
    struct timespec until = after_ns(until_ns > now ? until_ns - now : 0);
    int result;
    while ((result = sem_timedwait(semaphore, &until)) != 0 && errno == EINTR) {}
    return result == 0;
}

static inline uint64_t hash_step(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 29;
}

uint64_t hash_bytes(const void *data, size_t bytes);
