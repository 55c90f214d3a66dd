#include "races/system_calls.h"

#include <dlfcn.h>
#include <link.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include "base/imports.h"
#include "base/spool.h"
#include "races/guards.h"

/* Each of these functions takes at most six words, which are passed on as they came. */
typedef uintptr_t Forwarded(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t);

static void lift_vectors(uintptr_t vectors, size_t count, bool written) {
    for (const struct iovec *vector = (const void *)vectors; vector && count-- > 0; vector++)
        guards_before_system_call((uintptr_t)vector->iov_base, vector->iov_len, written);
}

#define BUFFER(written) guards_before_system_call(b, c, written)
#define ITEMS(written) guards_before_system_call(a, b *c, written)
#define CHECKED_ITEMS(written) guards_before_system_call(a, c *d, written)
#define VECTORS(written) lift_vectors(b, (int)c > 0 ? (size_t)(int)c : 0, written)
#define MESSAGE(written)                                                                                               \
    if (b) lift_vectors((uintptr_t)((struct msghdr *)b)->msg_iov, ((struct msghdr *)b)->msg_iovlen, written)

/* clang-format off */
#define FUNCTIONS(X)                                                                                               \
    X(read, BUFFER(true)) X(__read_chk, BUFFER(true)) X(pread, BUFFER(true)) X(pread64, BUFFER(true))              \
    X(recv, BUFFER(true)) X(recvfrom, BUFFER(true)) X(readv, VECTORS(true)) X(preadv64v2, VECTORS(true))           \
    X(recvmsg, MESSAGE(true)) X(fread, ITEMS(true)) X(__fread_chk, CHECKED_ITEMS(true))                            \
    X(write, BUFFER(false)) X(pwrite, BUFFER(false)) X(pwrite64, BUFFER(false)) X(send, BUFFER(false))             \
    X(sendto, BUFFER(false)) X(writev, VECTORS(false)) X(pwritev64v2, VECTORS(false)) X(sendmsg, MESSAGE(false))   \
    X(fwrite, ITEMS(false))

#define DEFINE(function, lift)                                                                                     \
    static Forwarded *real_##function;                                                                             \
    static uintptr_t on_##function(uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e, uintptr_t f) { \
        lift;                                                                                                      \
        return real_##function(a, b, c, d, e, f);                                                                  \
    }
FUNCTIONS(DEFINE)

#define REDIRECT(function, lift)                                                                                   \
    if ((real_##function = dlsym(RTLD_DEFAULT, #function))) imports_redirect(NULL, #function, on_##function);
/* clang-format on */

static int count_loads(struct dl_phdr_info *module, size_t bytes, void *loads) {
    return (void)bytes, *(uint64_t *)loads = module->dlpi_adds, 1;
}

void system_calls_intercept(void) {
    static _Atomic uint64_t loads_seen;
    uint64_t loads = 0;
    dl_iterate_phdr(count_loads, &loads);
    if (atomic_exchange(&loads_seen, loads) == loads) return;
    FUNCTIONS(REDIRECT)
}
