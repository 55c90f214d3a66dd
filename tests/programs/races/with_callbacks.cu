// Races that need host functions or `__device__` variables: `with_callbacks CASE[,CASE...] [--fixed]`.
#include <cstdio>
#include <cstring>
#include <vector>

const int N = 1024;
static bool fixed;
__device__ int setting;

static void CUDART_CB fill(void *data) { memset(data, 1, N); }

__global__ void set() { setting = 1; }

__global__ void get(int *out) { *out = setting; }

static bool case38() {
    cudaStream_t stream;
    std::vector<char> pageable(N);
    char *source = pageable.data(), *on_device, last = 0;
    cudaStreamCreate(&stream), cudaMalloc(&on_device, N);
    if (fixed) cudaMallocHost(&source, N);
    cudaLaunchHostFunc(stream, fill, source);                              // race: host-race
    cudaMemcpyAsync(on_device, source, N, cudaMemcpyHostToDevice, stream); // race: host-race
    cudaMemcpy(&last, on_device + N - 1, 1, cudaMemcpyDeviceToHost);
    return last == 1;
}

static bool case35_variable() {
    cudaStream_t first, second;
    int *out, value = 0;
    cudaStreamCreate(&first), cudaStreamCreate(&second), cudaMalloc(&out, 4);
    set<<<1, 1, 0, first>>>(); // race: missing-edge
    if (fixed) cudaStreamSynchronize(first);
    get<<<1, 1, 0, second>>>(out); // race: missing-edge
    cudaMemcpy(&value, out, 4, cudaMemcpyDeviceToHost);
    return value == 1;
}

__global__ void greet() { printf("from the GPU\n"); }

static bool case18_printing() {
    cudaStream_t streams[2];
    int value = 1;
    cudaMemcpyToSymbol(setting, &value, sizeof value);
    for (cudaStream_t &stream : streams) cudaStreamCreate(&stream), greet<<<1, 1, 0, stream>>>();
    return cudaDeviceSynchronize() == cudaSuccess;
}

int main(int count, char **words) {
    fixed = count > 2;
    bool right = !strstr(words[1], "case38") || case38();
    right &= !strstr(words[1], "case35_variable") || case35_variable();
    right &= !strstr(words[1], "case18_printing") || case18_printing();
    return cudaDeviceSynchronize() != cudaSuccess || (fixed && !right);
}
