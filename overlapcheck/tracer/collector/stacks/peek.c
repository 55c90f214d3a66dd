#include "stacks/peek.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

/* Whatever is read must be fetched back by the core that writes it, so a block is well under a page. */
enum { BLOCK_BYTES = 1024, KEPT_BLOCKS = 128, MOST_PIECES = 1024 };

static pid_t target;
static bool refused;
static uintptr_t block_numbers[KEPT_BLOCKS];
static char blocks[KEPT_BLOCKS][BLOCK_BYTES];

void peek_begin(pid_t pid) {
    target = pid;
    memset(block_numbers, 0, sizeof block_numbers);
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

static const char *block(uintptr_t number) {
    size_t slot = number % KEPT_BLOCKS;
    if (!number) return NULL;
    if (block_numbers[slot] != number)
        block_numbers[slot] = peek_each(&(uintptr_t){number * BLOCK_BYTES}, 1, blocks[slot], BLOCK_BYTES) ? number : 0;
    return block_numbers[slot] ? blocks[slot] : NULL;
}

bool peek(uintptr_t address, void *out, size_t bytes) {
    while (bytes) {
        const char *content = block(address / BLOCK_BYTES);
        size_t offset = address % BLOCK_BYTES, part = BLOCK_BYTES - offset < bytes ? BLOCK_BYTES - offset : bytes;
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
