// Races in CUDA C++: `with_cpp CASE [--fixed]`. Build with `nvcc -g`.
#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <map>
#include <string>
#include <sys/mman.h>
#include <vector>

#include "kernels.cu"

constexpr int N = 1 << 20, BYTES = N * sizeof(float);
static bool fixed;

static float *device(float value = 0) {
    float *buffer;
    cudaMalloc(&buffer, BYTES);
    cudaMemcpy(buffer, std::vector<float>(N, value).data(), BYTES, cudaMemcpyHostToDevice);
    cudaDeviceSynchronize();
    return buffer;
}

static float *pinned(float value) {
    float *buffer;
    cudaMallocHost(&buffer, BYTES);
    std::fill_n(buffer, N, value);
    return buffer;
}

static cudaStream_t stream() {
    cudaStream_t made;
    cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking);
    return made;
}

static cudaEvent_t event() {
    cudaEvent_t made;
    cudaEventCreate(&made);
    return made;
}

static void edge(cudaStream_t from, cudaStream_t to) {
    cudaEvent_t done = event();
    cudaEventRecord(done, from);
    cudaStreamWaitEvent(to, done);
}

static bool holds(const float *buffer, float value) {
    std::vector<float> copy(N);
    cudaDeviceSynchronize();
    cudaMemcpy(copy.data(), buffer, BYTES, cudaMemcpyDeviceToHost);
    return std::count(copy.begin(), copy.end(), value) == N;
}

static bool case11() {
    float *x = device(1), *result = pinned(0);
    cudaStream_t side = stream();
    cudaMemcpyAsync(result, x, BYTES, cudaMemcpyDeviceToHost, side); // race: host-race
    if (fixed) cudaStreamSynchronize(side);
    float last = result[N - 1]; // race: host-race
    cudaStreamSynchronize(side);
    return last == 1;
}

static bool case12() {
    float *outputs[] = {device(), device(), device()}, *staging = pinned(0);
    cudaStream_t side = stream();
    for (int step = 0; step < 3; step++) {
        for (int i = 0; i < N; i++) staging[i] = step + 1; // race: host-race
        cudaMemcpyAsync(outputs[step], staging, BYTES, cudaMemcpyHostToDevice, side); // race: host-race
        if (fixed) cudaStreamSynchronize(side);
    }
    return holds(outputs[0], 1);
}

static bool case13() {
    float *x, *ones = device(1), *y = device();
    cudaStream_t owner = stream(), side = stream();
    cudaMallocAsync(&x, BYTES, owner);
    scale<<<256, 256, 0, owner>>>(x, ones, 2, N);
    edge(owner, side);
    scale<<<256, 256, 0, side>>>(y, x, 2, N); // race: buffer-lifetime
    if (fixed) edge(side, owner);
    cudaFreeAsync(x, owner);
    return holds(y, 4);
}

struct Job {
    int n;
    const float *in;
    float factor;
    float *out;
};

__global__ void run_job(Job job) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < job.n; i += gridDim.x * blockDim.x)
        job.out[i] = job.factor * job.in[i];
}

static bool case14() {
    float *x = device(1), *y = device(), *z = device();
    cudaStream_t side = stream();
    run_job<<<256, 256>>>({N, x, 2, y}); // race: missing-edge
    if (fixed) edge(0, side);
    run_job<<<256, 256, 0, side>>>({N, y, 2, z}); // race: missing-edge
    return holds(z, 4);
}

static bool case15() {
    float *x = device(), *y = device();
    std::vector<float> pageable(N, 1);
    cudaStream_t side = stream();
    cudaMemcpy(x, pageable.data(), BYTES, cudaMemcpyHostToDevice); // race: missing-edge
    if (fixed) edge(0, side);
    scale<<<256, 256, 0, side>>>(y, x, 2, N); // race: missing-edge
    return holds(y, 2);
}

static bool case16() {
    float *ones = device(1), *parts[] = {device(), device(), device()}, *y = device();
    cudaStream_t consumer = stream();
    cudaEvent_t done = event();
    for (float *part : parts) {
        cudaStream_t producer = stream();
        scale<<<256, 256, 0, producer>>>(part, ones, 2, N); // race: event-misuse
        cudaEventRecord(done, producer);
        if (fixed) cudaStreamWaitEvent(consumer, done);
    }
    cudaStreamWaitEvent(consumer, done);
    weigh<<<256, 256, 0, consumer>>>(y, parts[0], parts[2], N); // race: event-misuse
    return holds(y, 4);
}

static bool case17() {
    float *ones = device(1), *x = device(), *y = device();
    cudaStream_t producer = stream(), consumer = stream();
    cudaEvent_t ready = event();
    if (!fixed) cudaStreamWaitEvent(consumer, ready);
    scale<<<256, 256, 0, producer>>>(x, ones, 2, N); // race: event-misuse
    cudaEventRecord(ready, producer);
    if (fixed) cudaStreamWaitEvent(consumer, ready);
    scale<<<256, 256, 0, consumer>>>(y, x, 2, N); // race: event-misuse
    return holds(y, 4);
}

// Column halves of one matrix, moved by pitched copies on two streams.
static bool case18_columns() {
    float *x = device(), *source = pinned(1), *result = pinned(0);
    for (int half = 0; half < 2; half++) {
        cudaStream_t lane = stream();
        cudaMemset2DAsync(x + 512 * half, 4096, 0, 2048, 1024, lane);
        cudaMemcpy2DAsync(x + 512 * half, 4096, source + 512 * half, 4096, 2048, 1024, cudaMemcpyHostToDevice, lane);
        cudaMemcpy2DAsync(result + 512 * half, 4096, x + 512 * half, 4096, 2048, 1024, cudaMemcpyDeviceToHost, lane);
    }
    cudaDeviceSynchronize();
    return std::count(result, result + N, 1.0f) == N;
}

// A job's padding holds the upper half of a pointer into a buffer that another stream writes.
static bool case18_padding() {
    float *ones = device(1), *other = device(), *y = device();
    struct { float *words[4]; } leftovers = {{other + 64, other, other + 64, other}};
    Job job;
    memcpy(&job, &leftovers, sizeof job);
    job.n = N, job.in = ones, job.out = y;
    scale<<<256, 256, 0, stream()>>>(other, ones, 2, N);
    run_job<<<256, 256, 0, stream()>>>(job); // the factor keeps the pointer's lower half
    return holds(other, 2);
}

static char *lazy_page;
static std::atomic<bool> saved;

// Its own SIGSEGV handler takes a fault while a download is under way, and a host function saves the download.
static bool case18_handler() {
    float *x = device(1), *result = pinned(0);
    cudaStream_t side = stream();
    lazy_page = (char *)mmap(nullptr, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    signal(SIGSEGV, [](int) { mprotect(lazy_page, 4096, PROT_READ | PROT_WRITE); });
    cudaMemcpyAsync(result, x, BYTES, cudaMemcpyDeviceToHost, side);
    *(volatile char *)lazy_page = 1;
    cudaMemcpyAsync(result, x, BYTES, cudaMemcpyDeviceToHost, side);
    cudaLaunchHostFunc(side, [](void *data) { saved = fwrite(data, 1, BYTES, tmpfile()) == BYTES; }, result);
    cudaStreamSynchronize(side);
    return saved;
}

__global__ void await_flag(volatile int *flag, float *out) {
    while (!*flag) {}
    *out = 1;
}

// The kernel cannot end until the host goes on, so a tool must not wait for it for ever.
static bool case18_spinning() {
    float *y = device();
    volatile int *flag = (int *)pinned(0);
    await_flag<<<1, 1, 0, stream()>>>(flag, y);
    *flag = 1;
    return cudaDeviceSynchronize() == cudaSuccess;
}

// Copies 16 rows in each of 32 slices of a volume with 128 by 128 by 64 values.
static cudaMemcpy3DParms box(float *to, const float *from, size_t row, size_t slice) {
    cudaMemcpy3DParms copy = {};
    copy.dstPtr = {to, 512, 512, 128}, copy.srcPtr = {const_cast<float *>(from), 512, 512, 128};
    copy.dstPos = copy.srcPos = {0, row, slice};
    copy.extent = {512, 16, 32}, copy.kind = cudaMemcpyDefault;
    return copy;
}

static bool boxes_that_meet() {
    float *x = device(), *source = pinned(1), *result = pinned(0);
    cudaStream_t up = stream(), down = stream();
    cudaMemcpy3DParms in = box(x, source, 0, 0), out = box(result, x, 15, 31);
    cudaMemcpy3DAsync(&in, up); // race: missing-edge
    if (fixed) edge(up, down);
    cudaMemcpy3DAsync(&out, down); // race: missing-edge
    cudaDeviceSynchronize();
    return std::count(result, result + N, 1.0f) == 128;
}

static bool case18_boxes() {
    float *x = device(), *source = pinned(1), *result = pinned(0);
    for (size_t row : {0, 16}) {
        cudaStream_t lane = stream();
        cudaMemcpy3DParms in = box(x, source, row, 8), out = box(result, x, row, 8);
        cudaMemcpy3DAsync(&in, lane);
        cudaMemcpy3DAsync(&out, lane);
    }
    cudaDeviceSynchronize();
    return std::count(result, result + N, 1.0f) == 2 * 128 * 16 * 32;
}

static bool registered_memory() {
    float *x = device(1), *result = (float *)aligned_alloc(4096, BYTES);
    cudaHostRegister(result, BYTES, cudaHostRegisterDefault);
    cudaStream_t side = stream();
    cudaMemcpyAsync(result, x, BYTES, cudaMemcpyDeviceToHost, side); // race: host-race
    if (fixed) cudaStreamSynchronize(side);
    float middle = result[N / 2]; // race: host-race
    cudaStreamSynchronize(side);
    return middle == 1;
}

static bool batched_copies() {
    float *parts[] = {device(), device()}, *sources[] = {pinned(1), pinned(1)}, *y = device();
    size_t sizes[] = {BYTES, BYTES};
    cudaMemcpyAttributes order = {cudaMemcpySrcAccessOrderStream};
    cudaStream_t up = stream(), side = stream();
    cudaMemcpyBatchAsync(parts, sources, sizes, 2, order, up); // race: missing-edge
    if (fixed) edge(up, side);
    scale<<<256, 256, 0, side>>>(y, parts[1], 2, N); // race: missing-edge
    return holds(y, 2);
}

int main(int count, char **words) {
    const std::map<std::string, bool (*)()> cases = {
        {"case11", case11}, {"case12", case12}, {"case13", case13}, {"case14", case14}, {"case15", case15},
        {"case16", case16}, {"case17", case17}, {"case18_columns", case18_columns}, {"case18_padding", case18_padding},
        {"case18_handler", case18_handler}, {"case18_spinning", case18_spinning},
        {"boxes_that_meet", boxes_that_meet}, {"case18_boxes", case18_boxes}, {"registered_memory", registered_memory},
        {"batched_copies", batched_copies},
    };
    fixed = count > 2;
    for (char *name = strtok(words[1], ","); name; name = strtok(nullptr, ",")) {
        bool right = cases.at(name)() && cudaGetLastError() == cudaSuccess;
        if (!right && (fixed || strncmp(name, "case18", 6) == 0)) return 1;
    }
}
