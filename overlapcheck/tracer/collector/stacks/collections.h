/* Times Python's garbage collections. */
#pragma once
#include <stdbool.h>

/* Call it while the interpreter runs. */
void collections_attach(void);
void collections_record(bool on);
