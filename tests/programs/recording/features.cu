// Uses each feature that the collector records, through the runtime API. Tests find lines by their "site:" comments.
// With any argument, it uses managed memory instead.
#include <cuda_runtime.h>
#include <nvtx3/nvToolsExt.h>

#include <chrono>
#include <cstdio>
#include <thread>
#include <vector>

constexpr int N = 1 << 20;

__global__ void add(float *x, float amount) { x[blockIdx.x * blockDim.x + threadIdx.x] += amount; }

template <typename T> __global__ void scale(T *x) { x[blockIdx.x * blockDim.x + threadIdx.x] *= 2; }

static void host_work(void *calls) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    ++*static_cast<int *>(calls);
}

static void pipeline(float *device, cudaStream_t side, cudaStream_t urgent, int *host_calls) {
    float *pinned;
    std::vector<float> pageable(N);
    cudaEvent_t uploaded;
    cudaMallocHost(&pinned, N * sizeof(float));
    cudaEventCreateWithFlags(&uploaded, cudaEventDisableTiming);
    for (int step = 0; step < 3; step++) {
        nvtxRangePushA("step");
        cudaMemcpyAsync(device, pinned, N * sizeof(float), cudaMemcpyHostToDevice, side);  // site: upload
        cudaEventRecord(uploaded, side);
        cudaStreamWaitEvent(urgent, uploaded);
        add<<<N / 256, 256, 0, urgent>>>(device, 1);  // site: plain launch
        scale<<<N / 256, 256, 0, urgent>>>(device);   // site: template launch
        cudaLaunchHostFunc(urgent, host_work, host_calls);
        cudaStreamQuery(urgent);
        cudaMemcpy(pageable.data(), device, N * sizeof(float), cudaMemcpyDeviceToHost);  // site: download
        cudaEventQuery(uploaded);
        nvtxRangePop();
    }
    cudaMemcpy2DAsync(device, 1024, pinned, 512, 512, 8, cudaMemcpyHostToDevice, side);
    cudaDeviceSynchronize();
}

static void graph(float *device, cudaStream_t origin, cudaStream_t branch, int *host_calls) {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaEvent_t fork, join;
    cudaEventCreate(&fork), cudaEventCreate(&join);
    cudaStreamBeginCapture(origin, cudaStreamCaptureModeGlobal);
    cudaEventRecord(fork, origin), cudaStreamWaitEvent(branch, fork);
    add<<<7, 256, 0, origin>>>(device, 1);
    add<<<7, 256, 0, branch>>>(device + N / 2, 1);
    cudaLaunchHostFunc(branch, host_work, host_calls);
    cudaEventRecord(join, branch), cudaStreamWaitEvent(origin, join);
    cudaStreamEndCapture(origin, &graph);
    cudaGraphInstantiate(&executable, graph);
    for (int i = 0; i < 2; i++) cudaGraphLaunch(executable, origin);
    cudaStreamSynchronize(origin);

    cudaGraphNode_t node;
    size_t count = 1;
    cudaKernelNodeAttrValue value = {};
    value.accessPolicyWindow = {device, 4096, 0.25f, cudaAccessPropertyPersisting, cudaAccessPropertyStreaming};
    cudaGraphGetRootNodes(graph, &node, &count);
    cudaGraphKernelNodeSetAttribute(node, cudaKernelNodeAttributeAccessPolicyWindow, &value);
}

static void policies(float *device, cudaStream_t stream) {
    cudaStreamAttrValue value = {};
    cudaDeviceSetLimit(cudaLimitPersistingL2CacheSize, 1 << 20);
    value.accessPolicyWindow = {device, N, 0.5f, cudaAccessPropertyPersisting, cudaAccessPropertyStreaming};
    cudaStreamSetAttribute(stream, cudaStreamAttributeAccessPolicyWindow, &value);
    value.accessPolicyWindow.num_bytes = size_t(1) << 36;
    cudaStreamSetAttribute(stream, cudaStreamAttributeAccessPolicyWindow, &value);
    value.memSyncDomainMap = {0, 1};
    cudaStreamSetAttribute(stream, cudaLaunchAttributeMemSyncDomainMap, &value);
    cudaLaunchAttribute remote = {cudaLaunchAttributeMemSyncDomain};
    remote.val.memSyncDomain = cudaLaunchMemSyncDomainRemote;
    cudaLaunchConfig_t launch = {9, 256, 0, stream, &remote, 1};
    cudaLaunchKernelEx(&launch, add, device, 1.0f);
    cudaStreamSynchronize(stream);
    cudaCtxResetPersistingL2Cache();
}

static void managed_memory() {
    float *managed;
    cudaMallocManaged(&managed, N * sizeof(float));
    for (int i = 0; i < N; i++) managed[i] = 1;
    add<<<N / 256, 256>>>(managed, 1);
    cudaDeviceSynchronize();
    printf("managed %g\n", managed[0]);
    cudaFree(managed);
}

static void failures(float *device) {
    void *huge;
    add<<<1, 4096>>>(device, 1);                                  // site: bad launch
    cudaMalloc(&huge, size_t(1) << 50);                           // site: bad allocation
    cudaMemcpy(device, device, 4, static_cast<cudaMemcpyKind>(7));  // site: bad copy
    cudaGetLastError();
}

int main(int argc, char **) {
    if (argc > 1) return managed_memory(), cudaDeviceSynchronize();
    nvtxDomainHandle_t domain = nvtxDomainCreateA("app");
    nvtxEventAttributes_t event = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
    event.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
    event.message.registered = nvtxDomainRegisterStringW(domain, L"größer");
    nvtxRangeId_t whole = nvtxDomainRangeStartEx(domain, &event);

    float *device, *scratch;
    int host_calls = 0;
    cudaStream_t side, urgent, branch;
    cudaMalloc(&device, N * sizeof(float));
    cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking);
    cudaStreamCreateWithFlags(&branch, cudaStreamNonBlocking);
    cudaStreamCreateWithPriority(&urgent, cudaStreamDefault, -1);
    pipeline(device, side, urgent, &host_calls);
    graph(device, side, branch, &host_calls);
    policies(device, side);
    cudaMallocAsync(&scratch, 4096, side);
    cudaMemsetAsync(scratch, 0, 4096, side);
    cudaFreeAsync(scratch, side);
    for (int i = 0; i < 2; i++)
        std::thread([=] {
            add<<<5, 256, 0, cudaStreamPerThread>>>(device, 1);  // site: thread
            cudaStreamSynchronize(cudaStreamPerThread);
        }).join();
    failures(device);
    nvtxDomainRangeEnd(domain, whole);
    printf("host calls %d\n", host_calls);
    return cudaDeviceSynchronize();
}
