/* What the GPU did: CUPTI's activity records, reduced to operations. */
#pragma once
#include <stdbool.h>

bool activities_attach(void);
bool activities_enable(bool on);
/* A forced flush also gives up on work that has not finished. */
void activities_flush(bool forced);
