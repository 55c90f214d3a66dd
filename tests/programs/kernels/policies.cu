// Makes one mistake with L2 windows or memory accesses to a function. The argument names the function.
#include <cstring>
#include <nvtx3/nvToolsExt.h>

namespace demo {
template <typename T, int Stride> __global__ void gather(const T *from, T *to) {
    size_t i = blockIdx.x * blockDim.x + threadIdx.x;
    to[i] = from[i * Stride];
}
template <int Stride> __global__ void scatter(float *to) { to[size_t(blockIdx.x * blockDim.x + threadIdx.x) * Stride] = 1; }
__global__ void broadcast(const float *from, float *to) { to[blockIdx.x * blockDim.x + threadIdx.x] = from[blockIdx.x]; }
}  // namespace demo

constexpr size_t MIB = 1 << 20;
constexpr int BLOCKS = 32768, THREADS = 256;
float *first, *second, *output;
cudaStream_t one, other;
size_t set_aside;

cudaLaunchAttribute window(void *base, size_t bytes, float hit_ratio) {
    cudaLaunchAttribute attribute = {cudaLaunchAttributeAccessPolicyWindow};
    attribute.val.accessPolicyWindow = {base, bytes, hit_ratio, cudaAccessPropertyPersisting, cudaAccessPropertyStreaming};
    return attribute;
}

void set(cudaStream_t stream, cudaLaunchAttribute attribute) { cudaStreamSetAttribute(stream, attribute.id, &attribute.val); }
void work(cudaStream_t stream, float *from) { demo::gather<float, 1><<<BLOCKS, THREADS, 0, stream>>>(from, output); }
void narrow_work(cudaStream_t stream, float *from) { demo::gather<float, 1><<<64, THREADS, 0, stream>>>(from, from); }

template <typename Step> void steps(Step step) {
    for (int i = 0; i < 4; i++) {
        nvtxRangePush("step");
        for (int k = 0; k < 4; k++) step();
        cudaDeviceSynchronize();
        nvtxRangePop();
    }
}

void no_set_aside() {
    cudaDeviceSetLimit(cudaLimitPersistingL2CacheSize, 0);
    set(one, window(first, 8 * MIB, 1));
    steps([] { work(one, first); });
}

void launch_window() {
    steps([] {
        cudaLaunchAttribute attribute = window(first, 4 * set_aside, 1);
        cudaLaunchConfig_t launch = {BLOCKS, THREADS, 0, one, &attribute, 1};
        cudaLaunchKernelEx(&launch, demo::gather<float, 1>, first, output);
    });
}

void node_window() {
    cudaGraph_t graph;
    cudaGraphNode_t node;
    static cudaGraphExec_t executable;
    size_t count = 1;
    cudaStreamBeginCapture(one, cudaStreamCaptureModeGlobal);
    work(one, first);
    cudaStreamEndCapture(one, &graph);
    cudaGraphGetNodes(graph, &node, &count);
    cudaLaunchAttribute attribute = window(first, 2 * set_aside, 1);
    cudaGraphKernelNodeSetAttribute(node, attribute.id, &attribute.val);
    cudaGraphInstantiate(&executable, graph);
    steps([] { cudaGraphLaunch(executable, one); });
}

void concurrent() {
    set(one, window(first, set_aside, 1));
    set(other, window(second, set_aside, 1));
    steps([] { work(one, first), work(other, second); });
}

void oversized() {
    set(one, window(first, 512 * MIB, 0.01f));
    steps([] { work(one, first); });
}

void never_reset() {
    set(one, window(first, set_aside, 1));
    work(one, first);
    cudaDeviceSynchronize();
    set(one, window(nullptr, 0, 0));
    steps([] { demo::scatter<1><<<BLOCKS, THREADS, 0, one>>>(second); });
}

void fits() {
    set(one, window(first, 4 * MIB, 1));
    steps([] { narrow_work(one, first); });
}

void host_pointer() {
    static float *host;
    cudaMallocHost(&host, MIB);
    steps([] { demo::scatter<1><<<64, THREADS, 0, one>>>(host), narrow_work(other, first); });
}

void accesses() {
    steps([] {
        work(one, first);
        demo::gather<float, 2><<<BLOCKS, THREADS, 0, one>>>(first, output);
        demo::gather<float, 16><<<BLOCKS, THREADS, 0, one>>>(first, output);
        demo::gather<float4, 1><<<BLOCKS, THREADS, 0, one>>>((float4 *)first, (float4 *)output);
        demo::scatter<8><<<BLOCKS, THREADS, 0, one>>>(second);
        demo::broadcast<<<BLOCKS, THREADS, 0, one>>>(first, output);
    });
}

int main(int, char **arguments) {
    for (float **buffer : {&first, &second, &output}) cudaMalloc(buffer, (strcmp(arguments[1], "fits") ? 512 : 4) * MIB);
    for (cudaStream_t *stream : {&one, &other}) cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking);
    cudaDeviceSetLimit(cudaLimitPersistingL2CacheSize, 16 * MIB);
    cudaDeviceGetLimit(&set_aside, cudaLimitPersistingL2CacheSize);
#define CASE(name) if (!strcmp(arguments[1], #name)) name();
    CASE(no_set_aside) CASE(launch_window) CASE(node_window) CASE(concurrent)
    CASE(oversized) CASE(never_reset) CASE(fits) CASE(host_pointer) CASE(accesses)
    return cudaDeviceSynchronize();
}
