/* The driver's pinned memory is a shared mapping, so its pages can be taken out of the page tables and lose nothing.
 * The next touch maps them again unnoticed, in a system call as well, and /proc/self/pagemap shows that it happened.
 * It does not show by which line, or whether it was a read: a download is taken to be read, a source to be refilled.
 */
#include "races/host_uses.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/spool.h"

enum { MOST_WATCHES = 64, ENTRIES_PER_READ = 2048, MOST_PAGES_READ = 1 << 18 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct Watch {
    Guard guard;
    uint32_t tid;
    uint64_t pages_read;
} watches[MOST_WATCHES];
static atomic_size_t count;
static uint64_t bytes_left = UINT64_C(8) << 30; /* mapping pages again takes time, so a long run is watched in part */

bool host_uses_can_watch(uint64_t address) {
    FILE *maps = access("/proc/self/pagemap", R_OK) ? NULL : fopen("/proc/self/maps", "re");
    char *line = NULL, permissions[5] = "";
    size_t capacity = 0;
    uint64_t start = 0, end = 0;
    while (maps && end <= address && getline(&line, &capacity, maps) > 0)
        sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s", &start, &end, permissions);
    bool shared = start <= address && address < end && permissions[3] == 's' && strstr(line, " /dev/zero ");
    free(line);
    if (maps) fclose(maps);
    return shared;
}

void host_uses_watch(const Guard *guard) {
    uint64_t bytes = guard->end_page - guard->first_page;
    pthread_mutex_lock(&lock);
    if (count < MOST_WATCHES && bytes <= bytes_left && madvise((void *)guard->first_page, bytes, MADV_DONTNEED) == 0)
        watches[count] = (struct Watch){*guard, spool_thread(), 0}, bytes_left -= bytes, count++;
    pthread_mutex_unlock(&lock);
}

/* Returns the first mapped page, the range's end if there is none, and 0 if the kernel does not say. */
static uint64_t first_mapped(int pagemap, const Guard *range) {
    static uint64_t entries[ENTRIES_PER_READ];
    uint64_t page_bytes = (uint64_t)getpagesize();
    uint64_t page = range->first_page / page_bytes, end = range->end_page / page_bytes;
    while (page < end) {
        size_t wanted = end - page < ENTRIES_PER_READ ? end - page : ENTRIES_PER_READ;
        if (pread(pagemap, entries, 8 * wanted, (off_t)(8 * page)) != (ssize_t)(8 * wanted)) return 0;
        for (size_t i = 0; i < wanted; i++, page++)
            if (entries[i] >> 63) return page * page_bytes;
    }
    return range->end_page;
}

static void finish(size_t number, bool conclusive) {
    const Guard *guard = &watches[number].guard;
    AccessRecord record = {.address = guard->start, .correlation = guard->correlation, .watched = true};
    if (conclusive) SPOOL(record);
    watches[number] = watches[--count];
}

static bool any_page_was_mapped(void) {
    static long faults;
    struct rusage usage;
    long before = faults;
    return getrusage(RUSAGE_SELF, &usage) != 0 || (faults = usage.ru_minflt + usage.ru_majflt) != before;
}

void host_uses_look(void) {
    if (!count) return;
    int saved_errno = errno;
    pthread_mutex_lock(&lock);
    if (any_page_was_mapped()) {
        int pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
        for (size_t i = count; i-- > 0;) {
            struct Watch *watch = &watches[i];
            uint64_t page = first_mapped(pagemap, &watch->guard);
            bool touched = page && page < watch->guard.end_page;
            AccessRecord record = {.time_ns = now_ns(),
                                   .address = page,
                                   .bytes = 1,
                                   .rows = 1,
                                   .tid = watch->tid,
                                   .written = !watch->guard.download};
            if (touched) SPOOL(record);
            watch->pages_read += ENTRIES_PER_READ / 4 + (watch->guard.end_page - watch->guard.first_page) / 4096;
            if (touched || !page || watch->pages_read > MOST_PAGES_READ) finish(i, touched);
        }
        if (pagemap >= 0) close(pagemap);
    }
    pthread_mutex_unlock(&lock);
    errno = saved_errno;
}

void host_uses_end(uint64_t address, uint64_t bytes) {
    if (!count) return;
    pthread_mutex_lock(&lock);
    for (size_t i = count; i-- > 0;)
        if (watches[i].guard.end > address && watches[i].guard.start < address + bytes) finish(i, true);
    pthread_mutex_unlock(&lock);
}
