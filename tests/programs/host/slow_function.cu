// The host sorts a table in every step while the GPU waits. With --fixed it sorts once.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <vector>

__global__ void relax(float *values, int rounds) {
    float &value = values[blockIdx.x * blockDim.x + threadIdx.x];
    for (int i = 0; i < rounds; i++) value = value * 0.999f + 0.001f;
}

__attribute__((noinline)) unsigned build_schedule(unsigned seed) {
    std::vector<unsigned> order(100000);
    for (unsigned &entry : order) entry = seed = seed * 1664525 + 1013904223;
    std::sort(order.begin(), order.end());  // cause
    return order[0] % 2;
}

int main(int count, char **) {
    const int steps = 40, blocks = 16384;
    float *values;
    cudaMalloc(&values, blocks * 256 * sizeof(float));
    relax<<<blocks, 256>>>(values, 1);
    unsigned extra = build_schedule(0);
    cudaDeviceSynchronize();
    auto start = std::chrono::steady_clock::now();
    for (int step = 0; step < steps; step++) {
        if (count == 1) extra = build_schedule(step);
        relax<<<blocks, 256>>>(values, 10000 + extra);
        cudaDeviceSynchronize();
    }
    std::chrono::duration<double, std::milli> elapsed = std::chrono::steady_clock::now() - start;
    printf("slow_function mean step: %.3f ms\n", elapsed.count() / steps);
}
