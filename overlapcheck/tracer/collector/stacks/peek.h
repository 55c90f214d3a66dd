/* Reads memory that another thread or process may be changing or unmapping. The kernel copies it, so a bad pointer is
 * a failed read and never a crash. For the sampler's thread alone. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* Chooses the process, and forgets the blocks that were read. */
void peek_begin(pid_t pid);
/* Reads through whole blocks, which are kept until the next `peek_begin`: a stack's frames lie close together. */
bool peek(uintptr_t address, void *out, size_t bytes);
/* 0 where it cannot be read. */
uintptr_t peek_word(uintptr_t address);
/* Reads `bytes` at each address, in one system call. */
bool peek_each(const uintptr_t *addresses, size_t count, void *out, size_t bytes);
/* The latest read failed for want of permission, and not for a bad address. */
bool peek_was_refused(void);
/* Reads the start of a file under /proc as a string. */
bool peek_file(char *out, size_t bytes, const char *path_format, ...) __attribute__((format(printf, 3, 4)));
