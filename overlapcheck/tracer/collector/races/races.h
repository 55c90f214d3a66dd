/* The race pass: records which memory each call touches. The race_*.c files are its parts. */
#pragma once
#include "record/functions.h"

/* Starts if the environment asks for a race pass. False if it does and the driver cannot serve one. */
bool races_attach(void);
bool races_are_on(void);
/* Adds what the race pass must know of a function. */
void races_describe(const char *name, Function *function);
void races_on_enter(Call *call);
void races_on_exit(const Call *call);
void races_on_context_destroyed(CUcontext context);
/* The capture is over, and the program goes on. */
void races_end(void);
void races_at_exit(void);
