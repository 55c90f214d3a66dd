/* Where the program's calls come from. A process can have only one subscriber to the driver, so there is one source. */
#pragma once
#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>

/* A source hands each driver call to `calls_on_callback`, tells resources.h what is destroyed, and writes an OpRecord
 * for each piece of GPU work. */
typedef struct {
    /* Subscribes. Until `start`, only the functions that are always watched need arrive. */
    bool (*attach)(bool for_races);
    void (*detach)(void);
    bool (*start)(void);
    void (*stop)(void);
    /* Writes the records of finished work. If `forced`, it gives up on the rest. */
    void (*flush)(bool forced);
    /* The numbers by which its records know a context and a stream. */
    bool (*context_id)(CUcontext context, uint32_t *id);
    bool (*stream_id)(CUcontext context, CUstream stream, uint32_t *id);
} CallSource;

/* Chosen by session.c. */
extern const CallSource *call_source;
