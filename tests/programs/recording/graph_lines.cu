// One graph from a captured stream and a node added by hand. It is cloned, and the clone is launched.
#include <cuda_runtime.h>

__global__ void captured(float *x) { x[blockIdx.x * blockDim.x + threadIdx.x] += 1; }
__global__ void added(float *x) { x[blockIdx.x * blockDim.x + threadIdx.x] *= 2; }

int main() {
    const int count = 1 << 24;
    float *x, *host;
    cudaStream_t stream;
    cudaGraph_t graph, clone;
    cudaGraphExec_t executable;
    cudaMalloc(&x, count * sizeof *x);
    cudaMallocHost(&host, 4096);
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);

    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    cudaMemsetAsync(x, 0, count * sizeof *x, stream);
    captured<<<count / 256, 256, 0, stream>>>(x);
    cudaMemcpyAsync(host, x, 4096, cudaMemcpyDeviceToHost, stream);
    cudaStreamEndCapture(stream, &graph);

    cudaGraphNode_t nodes[3], node;
    size_t made = 3;
    void *arguments[] = {&x};
    cudaKernelNodeParams kernel = {(void *)added, dim3(count / 256), dim3(256), 0, arguments, nullptr};
    cudaGraphGetNodes(graph, nodes, &made);
    cudaGraphAddKernelNode(&node, graph, nodes, made, &kernel);

    cudaGraphClone(&clone, graph);
    cudaGraphInstantiate(&executable, clone, 0);
    for (int step = 0; step < 12; step++) {
        cudaGraphLaunch(executable, stream);
        cudaStreamSynchronize(stream);
    }
    return cudaGetLastError() != cudaSuccess;
}
