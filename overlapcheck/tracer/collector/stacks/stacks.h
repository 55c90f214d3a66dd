/* Reads the calling thread's stack, writes it on first sight, and returns its id; 0 where there is none. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

/* Looks for an interpreter in this process and notes what it found. False in a native program. */
bool python_attach(void);
uint64_t python_stack(void);
/* Python leaves without running C's exit handlers after an uncaught KeyboardInterrupt. */
void python_at_exit(void (*handler)(void));

uint64_t native_stack(void);

/* Chooses between the two for this process, and notes the choice. */
void stacks_attach(void);
/* The Python stack in a Python program, and else the native one. */
uint64_t stacks_read(void);
bool stacks_are_pythons(void);
