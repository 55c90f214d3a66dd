#include "record/nccl.h"

#include <stdatomic.h>
#include <string.h>

#include "base/spool.h"
#include "record/capture.h"

/* Since NCCL 2.25 a payload begins with the communicator's hash, which is equal on all its ranks. */
typedef struct {
    uint64_t communicator, bytes;
    int32_t peer, padding;
} PointToPoint;

enum { COUNTERS = 4096, MOST_PROBES = 64 };

/* Calls are counted from the start of the process, so that ranks whose captures began apart still agree. */
static struct {
    _Atomic uint64_t key, calls;
} counters[COUNTERS];

/* -1 once the table is full. */
static int64_t next_in_sequence(uint64_t key) {
    key |= 1; /* 0 marks a free counter */
    for (size_t probe = 0; probe < MOST_PROBES; probe++) {
        size_t slot = (key / 2 + probe) % COUNTERS;
        uint64_t owner = 0;
        if (atomic_compare_exchange_strong(&counters[slot].key, &owner, key) || owner == key)
            return (int64_t)counters[slot].calls++;
    }
    return -1;
}

/* A communicator's collectives form one sequence. So do the sends to each peer, and the receives from each. */
static uint64_t sequence_key(const char *function, const uint64_t words[]) {
    PointToPoint call;
    memcpy(&call, words, sizeof call);
    uint64_t key = hash_step(0, call.communicator), peer = 2 * (uint64_t)(uint32_t)call.peer;
    if (strcmp(function, "ncclSend") == 0) return hash_step(key, peer + 1);
    if (strcmp(function, "ncclRecv") == 0) return hash_step(key, peer + 2);
    return key;
}

void nccl_on_payload(const char *domain, const char *function, const NvtxPayload *payload) {
    if (!domain || !function || !payload || !payload->content || strcmp(domain, "NCCL") != 0) return;
    NcclRecord record = {.sequence = -1, .payload_bytes = (uint32_t)payload->bytes};
    uint64_t words[3] = {0};
    memcpy(words, payload->content, payload->bytes < sizeof words ? payload->bytes : sizeof words);
    /* A communicator is made long before the capture, and only that call gives its size. */
    bool manages_communicator = strncmp(function, "ncclComm", strlen("ncclComm")) == 0;
    if (!manages_communicator) record.sequence = next_in_sequence(sequence_key(function, words));
    if (manages_communicator ? !spool_is_open() : !capture_is_on()) return;
    record.first = words[0], record.second = words[1], record.third = words[2];
    record.name = spool_text(function), record.tid = spool_thread(), record.time_ns = now_ns();
    SPOOL(record);
}
