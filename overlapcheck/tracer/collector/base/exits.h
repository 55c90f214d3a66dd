/* Runs a handler before `_exit`, which skips C's exit handlers. Python's forked workers always leave that way. */
#pragma once

void exits_intercept(void (*handler)(void));
