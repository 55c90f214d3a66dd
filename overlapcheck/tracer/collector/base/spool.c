#include "base/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    BACKLOG_BYTES = 16 << 20,  /* beyond this, the thread that adds a record also writes */
    HEADROOM_BYTES = 32 << 20, /* of the disk, left for the program's own files */
    LONGEST_TEXT = 16384,
    KNOWN_SLOTS = 1 << 17,
    RECENT_SLOTS = 1 << 11, /* before those, for the ids of each step: a few pages, which stay in the TLB */
    PREFETCHED_BYTES = 256,
};

typedef struct {
    char *data;
    size_t bytes, capacity, record_bytes;
} Buffer;

_Atomic uint32_t spool_generation;
static atomic_bool accepting;
static pthread_mutex_t filling_lock = PTHREAD_MUTEX_INITIALIZER, writing_lock = PTHREAD_MUTEX_INITIALIZER;
static Buffer filling[RECORD_TYPES], writing[RECORD_TYPES];
static char path[PATH_MAX];
static uint64_t file_bytes;
static _Atomic uint64_t known[KNOWN_SLOTS], recent[RECENT_SLOTS];

void spool_open(const char *folder) {
    snprintf(path, sizeof path, "%s/%020llu-%d.spool", folder, (unsigned long long)now_ns(), getpid());
    file_bytes = 0;
    for (int type = 0; type < RECORD_TYPES; type++) filling[type].bytes = writing[type].bytes = 0;
    spool_generation++;
    accepting = true;
}

void spool_close(void) { accepting = false; }

bool spool_is_open(void) { return accepting; }

void spool_forget_parent(void) {
    accepting = false;
    pthread_mutex_init(&filling_lock, NULL);
    pthread_mutex_init(&writing_lock, NULL);
    /* Another thread of the parent may have been growing a buffer, so none of them is reused or freed. */
    memset(filling, 0, sizeof filling);
    memset(writing, 0, sizeof writing);
}

HOT static void append(RecordType type, size_t record_bytes, const void *head, size_t head_bytes, const void *tail,
                       size_t tail_bytes) {
    if (!accepting) return;
    pthread_mutex_lock(&filling_lock);
    Buffer *buffer = &filling[type];
    size_t needed = buffer->bytes + head_bytes + tail_bytes;
    if (needed > buffer->capacity) {
        char *larger = realloc(buffer->data, 2 * needed + 65536);
        if (larger) *buffer = (Buffer){larger, buffer->bytes, 2 * needed + 65536, record_bytes};
        else accepting = false;
    }
    if (needed <= buffer->capacity) {
        memcpy(buffer->data + buffer->bytes, head, head_bytes);
        if (tail_bytes) memcpy(buffer->data + buffer->bytes + head_bytes, tail, tail_bytes);
        buffer->bytes = needed;
        /* The flusher's core has these lines, and unlocking would wait for the next record to reach them. */
        for (size_t at = needed; at < needed + PREFETCHED_BYTES && at < buffer->capacity; at += 64)
            __builtin_prefetch(buffer->data + at, 1);
    }
    pthread_mutex_unlock(&filling_lock);
    if (needed > BACKLOG_BYTES) spool_flush();
}

HOT void spool_add(RecordType type, const void *records, size_t record_bytes, size_t count) {
    if (count) append(type, record_bytes, records, record_bytes * count, NULL, 0);
}

static bool has_room(int file, size_t bytes) {
    struct rlimit limit; /* a write past this limit would kill the program with SIGXFSZ */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && file_bytes + bytes > limit.rlim_cur) return false;
    struct statvfs disk;
    if (!file_bytes || fstatvfs(file, &disk) != 0 || disk.f_blocks == 0) return true;
    return (uint64_t)disk.f_bavail * disk.f_frsize > bytes + HEADROOM_BYTES;
}

static bool write_all(int file, const void *data, size_t bytes) {
    if (!has_room(file, bytes)) return false;
    while (bytes) {
        ssize_t written = pwrite(file, data, bytes, (off_t)file_bytes);
        if (written < 0 && errno == EINTR) continue;
        if (written <= 0) return false;
        data = (const char *)data + written, bytes -= (size_t)written, file_bytes += (uint64_t)written;
    }
    return true;
}

static void set_status(int file, uint32_t status) {
    if (file_bytes < sizeof(SpoolHeader)) return;
    if (pwrite(file, &status, sizeof status, offsetof(SpoolHeader, status)) < 0) accepting = false;
}

static bool write_blocks(int file) {
    SpoolHeader header = {.pid = (uint32_t)getpid(), .status = SPOOL_OPEN};
    memcpy(header.magic, SPOOL_MAGIC, sizeof header.magic);
    if (!file_bytes && !write_all(file, &header, sizeof header)) return false;
    for (uint32_t type = 0; type < RECORD_TYPES; type++) {
        Buffer *buffer = &writing[type];
        BlockHeader block = {type, (uint32_t)buffer->record_bytes, buffer->bytes};
        if (!buffer->bytes) continue;
        if (!write_all(file, &block, sizeof block) || !write_all(file, buffer->data, buffer->bytes)) return false;
        buffer->bytes = 0;
    }
    return true;
}

static bool swap_buffers(void) {
    bool any = false;
    pthread_mutex_lock(&filling_lock);
    for (int type = 0; type < RECORD_TYPES; type++) {
        if (!filling[type].bytes) continue;
        Buffer full = filling[type];
        filling[type] = writing[type];
        writing[type] = full;
        any = true;
    }
    pthread_mutex_unlock(&filling_lock);
    return any;
}

/* The file is opened each time because a program may close descriptors that it did not open. */
static void flush(bool complete) {
    int saved_errno = errno;
    pthread_mutex_lock(&writing_lock);
    if (accepting && (swap_buffers() || complete)) {
        int file = open(path, O_WRONLY | O_CLOEXEC | (file_bytes ? 0 : O_CREAT), 0600);
        if (file < 0) {
            accepting = false;
        } else {
            bool written = write_blocks(file);
            if (!written) accepting = false;
            if (!written || complete) set_status(file, written ? SPOOL_COMPLETE : SPOOL_NO_SPACE);
            close(file);
        }
    }
    pthread_mutex_unlock(&writing_lock);
    errno = saved_errno;
}

void spool_flush(void) { flush(false); }

void spool_mark_complete(void) { flush(true); }

/* Each id has two slots, or two ids that share one would push each other out in every step. False if it was there. */
static inline bool add_mark(_Atomic uint64_t *pair, uint64_t mark) {
    uint64_t newer = atomic_load_explicit(&pair[0], memory_order_relaxed);
    if (newer == mark || atomic_load_explicit(&pair[1], memory_order_relaxed) == mark) return false;
    atomic_store_explicit(&pair[1], newer, memory_order_relaxed);
    atomic_store_explicit(&pair[0], mark, memory_order_relaxed);
    return true;
}

HOT bool spool_first_use(uint64_t id) {
    uint64_t mark = id + spool_generation;
    return add_mark(&recent[(id >> 40) % (RECENT_SLOTS / 2) * 2], mark) &&
           add_mark(&known[(id >> 20) % (KNOWN_SLOTS / 2) * 2], mark);
}

uint64_t hash_bytes(const void *data, size_t bytes) {
    uint64_t hash = hash_step(0x243f6a8885a308d3, bytes), word;
    const char *next = data;
    for (; bytes >= 8; bytes -= 8, next += 8) memcpy(&word, next, 8), hash = hash_step(hash, word);
    word = 0;
    memcpy(&word, next, bytes);
    return hash_step(hash, word) | 1;
}

uint64_t spool_bytes(const void *text, size_t bytes) {
    TextRecord record = {hash_bytes(text, bytes), bytes};
    if (spool_first_use(record.id)) append(RECORD_TEXT, 0, &record, sizeof record, text, bytes);
    return record.id;
}

uint64_t spool_text(const char *text) {
    if (!text) return 0;
    size_t bytes = strlen(text);
    return spool_bytes(text, bytes < LONGEST_TEXT ? bytes : LONGEST_TEXT);
}

void spool_note(const char *key, const char *text, int64_t number) {
    NoteRecord record = {spool_text(key), spool_text(text), number};
    SPOOL(record);
}

HOT uint32_t spool_thread(void) {
    static __thread struct {
        uint32_t tid, generation;
    } self;
    if (self.generation != spool_generation) {
        char name[17] = "";
        prctl(PR_GET_NAME, name);
        self.tid = (uint32_t)syscall(SYS_gettid), self.generation = spool_generation;
        ThreadRecord record = {spool_text(name), self.tid, (uint32_t)pthread_self()};
        SPOOL(record);
    }
    return self.tid;
}
