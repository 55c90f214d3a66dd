/* For work that cannot be observed: records the pointers that it is given, and what it changes behind them. */
#pragma once
#include "races/arguments.h"

/* Takes over `pointers`. If it `may_compare`, the launch may be made to run alone. */
void guesses_begin(const Call *call, Pointers pointers, uint64_t grid, bool may_compare);
void guesses_end(const Call *call, bool executed);
/* For a kernel that has run already, and turned out to be observed only in part. */
void guesses_write_pointers(const Call *call);
