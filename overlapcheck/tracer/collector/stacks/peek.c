#include "stacks/peek.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

enum { PAGE_BYTES = 4096, KEPT_PAGES = 64, MOST_PIECES = 1024 };

static pid_t target;
static bool refused;
static uintptr_t page_numbers[KEPT_PAGES];
static char pages[KEPT_PAGES][PAGE_BYTES];

void peek_begin(pid_t pid) {
    target = pid;
    memset(page_numbers, 0, sizeof page_numbers);
}

bool peek_each(const uintptr_t *addresses, size_t count, void *out, size_t bytes) {
    static struct iovec pieces[MOST_PIECES];
    if (count > MOST_PIECES) return false;
    for (size_t i = 0; i < count; i++) pieces[i] = (struct iovec){(void *)addresses[i], bytes};
    struct iovec all = {out, count * bytes};
    ssize_t read = process_vm_readv(target, &all, 1, pieces, count, 0);
    refused = read < 0 && errno != EFAULT && errno != ESRCH;
    return read == (ssize_t)all.iov_len;
}

bool peek_was_refused(void) { return refused; }

static const char *page(uintptr_t number) {
    size_t slot = number % KEPT_PAGES;
    if (!number) return NULL;
    if (page_numbers[slot] != number)
        page_numbers[slot] = peek_each(&(uintptr_t){number * PAGE_BYTES}, 1, pages[slot], PAGE_BYTES) ? number : 0;
    return page_numbers[slot] ? pages[slot] : NULL;
}

bool peek(uintptr_t address, void *out, size_t bytes) {
    while (bytes) {
        const char *content = page(address / PAGE_BYTES);
        size_t offset = address % PAGE_BYTES, part = PAGE_BYTES - offset < bytes ? PAGE_BYTES - offset : bytes;
        if (!content) return false;
        memcpy(out, content + offset, part);
        out = (char *)out + part, address += part, bytes -= part;
    }
    return true;
}

uintptr_t peek_word(uintptr_t address) {
    uintptr_t word;
    return peek(address, &word, sizeof word) ? word : 0;
}

bool peek_file(char *out, size_t bytes, const char *path_format, ...) {
    char path[128];
    va_list arguments;
    va_start(arguments, path_format);
    vsnprintf(path, sizeof path, path_format, arguments);
    va_end(arguments);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = file < 0 ? -1 : read(file, out, bytes - 1);
    if (file >= 0) close(file);
    out[length < 0 ? 0 : length] = 0;
    return length >= 0;
}
