/* NCCL describes each of its calls in the payload of an NVTX range, so no function of NCCL's needs to be hooked. */
#pragma once
#include <stddef.h>
#include <stdint.h>

/* nvtxPayloadData_t, which older headers lack. */
typedef struct {
    uint64_t schema;
    size_t bytes;
    const void *content;
} NvtxPayload;

/* Takes the payload of any range, and records it if it is NCCL's. */
void nccl_on_payload(const char *domain, const char *function, const NvtxPayload *payload);
