/* Preloaded, it stands in for a sandbox that refuses to read a process's memory. */
#include <errno.h>

long process_vm_readv(void) { return errno = EPERM, -1; }
