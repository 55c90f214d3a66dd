/* Takes calls from CUPTI's callbacks, and GPU work from its activity records. */
#pragma once
#include "record/functions.h"
#include "record/source.h"

extern const CallSource cupti_source;

/* Switches on the callbacks of some functions outside the capture. Their calls are not recorded. */
void cupti_source_watch(bool (*chosen)(const Function *function));
void cupti_source_unwatch(bool (*chosen)(const Function *function));
