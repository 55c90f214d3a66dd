/* Takes calls from the Sanitizer API's callbacks, because CUPTI cannot subscribe beside it. Needs `sanitizer_load`. */
#pragma once
#include "record/source.h"

extern const CallSource sanitizer_source;
