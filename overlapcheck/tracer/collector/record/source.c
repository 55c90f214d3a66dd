#include "record/source.h"

const CallSource *call_source;
