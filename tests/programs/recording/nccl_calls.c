/* Describes its calls to NVTX as NCCL does, and launches a kernel for each
 * group. For the fake driver only. */
#include <cuda.h>
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtPayload.h>

static nvtxDomainHandle_t domain;

typedef struct {
    uint64_t communicator, bytes;
    int peer;
} Message;

static nvtxEventAttributes_t named(const char *function) {
    nvtxEventAttributes_t event = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
    event.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
    event.message.registered = nvtxDomainRegisterStringA(domain, function);
    return event;
}

static void make_communicator(uint64_t hash, int ranks, int rank) {
    struct {
        uint64_t hash;
        int ranks, rank, device;
    } made = {hash, ranks, rank, 0};
    nvtxEventAttributes_t event = named("ncclCommInitRankConfig");
    nvtxDomainRangePushEx(domain, &event);
    nvtxRangePopPayload(domain, &(nvtxPayloadData_t){1, sizeof made, &made}, 1);
}

static void call(const char *function, Message message, size_t payload_bytes) {
    nvtxEventAttributes_t event = named(function);
    nvtxPayloadData_t payloads[] = {{1, payload_bytes, &message}};
    event.payloadType = NVTX_PAYLOAD_TYPE_EXT, event.reserved0 = 1;
    event.payload.ullValue = (uintptr_t)payloads;
    nvtxDomainRangePushEx(domain, &event);
    nvtxDomainRangePop(domain);
}

static void end_group(void) { cuLaunchKernel(0, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0); }

int main(void) {
    cuInit(0);
    domain = nvtxDomainCreateA("NCCL");
    make_communicator(7, 4, 2), make_communicator(8, 1, 0);
    for (int step = 0; step < 3; step++) {
        nvtxRangePushA("step");
        call("ncclAllReduce", (Message){8, 1}, 24);
        call("ncclAllReduce", (Message){7, 1000}, 24), end_group();
        call("ncclAllGather", (Message){7, 10}, 16), end_group();
        call("ncclSend", (Message){7, 5, 3}, 24), call("ncclRecv", (Message){7, 6, 1}, 24), end_group();
        nvtxRangePop();
    }
    return cuCtxSynchronize();
}
