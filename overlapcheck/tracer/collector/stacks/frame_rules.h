/* Reads, from a module's .eh_frame, how to get from an x86-64 instruction to its caller. */
#pragma once
#include <stdint.h>

typedef enum { BASE_UNKNOWN, BASE_STACK, BASE_FRAME } FrameBase;

/* The frame ends (DWARF's canonical frame address) at an offset from rsp or rbp, just above the return address. */
typedef struct {
    FrameBase base;
    int64_t end_offset;
    int64_t saved_frame_offset; /* of the caller's rbp, from the end; 0 while it is still in the register */
    uintptr_t function;         /* its first instruction */
} FrameRule;

/* `index` is the address of the module's .eh_frame_hdr. The base is unknown in a thread's outermost frame too. */
FrameRule frame_rule_at(uintptr_t index, uintptr_t address);
