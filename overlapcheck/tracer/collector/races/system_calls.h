/* A system call on a protected page fails instead of trapping. So where a guard's page also holds bytes that the
 * program may rightly use, libc's reads and writes are redirected to lift the guard first.
 */
#pragma once

/* Covers the libraries loaded so far. It is cheap if none is new. */
void system_calls_intercept(void);
