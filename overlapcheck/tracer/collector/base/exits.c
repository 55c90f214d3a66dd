/* Redirects the `_exit` slot in the import tables of the executable and of libpython. */
#include "base/exits.h"

#include <unistd.h>

#include "base/imports.h"

static void (*before_exit)(void);

static void exit_after_handler(int status) {
    before_exit();
    _exit(status);
}

void exits_intercept(void (*handler)(void)) {
    before_exit = handler;
    imports_redirect("", "_exit", exit_after_handler);
    imports_redirect("libpython", "_exit", exit_after_handler);
}
