/* Says in the trace that something about a call was not checked, and why. */
#pragma once
#include "base/spool.h"
#include "record/functions.h"

static inline void unseen_write(const Call *call, Unseen reason) {
    AccessRecord record = {.time_ns = call->record.start_ns,
                           .tid = call->record.tid,
                           .correlation = call->record.correlation,
                           .unseen = (uint8_t)reason};
    if (reason != UNSEEN_NOTHING) SPOOL(record);
}
