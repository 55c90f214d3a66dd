/* Records the pointers that each launch is given, and what it changes behind them. */
#pragma once
#include "record/functions.h"

void launches_on_enter(const Call *call);
void launches_on_exit(const Call *call, bool executed);
