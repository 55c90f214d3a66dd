/* Reads downloads too early, first alone and then from many threads at once. */
#include <cuda.h>
#include <pthread.h>

enum { BYTES = 1 << 16, THREADS = 8, ROUNDS = 50 };
static volatile char *result;

static void *read_part(void *part) {
    return (void *)(long)result[(long)part * (BYTES / THREADS)]; // site: parallel
}

int main(void) {
    CUdeviceptr device;
    pthread_t threads[THREADS];
    cuInit(0);
    cuMemAlloc(&device, BYTES);
    cuMemHostAlloc((void **)&result, BYTES, 0);
    volatile char *at = result;
    cuMemcpyDtoHAsync((void *)result, device, BYTES, NULL);
    *at = 1; // site: alone
    for (int round = 0; round < ROUNDS; round++) {
        cuMemcpyDtoHAsync((void *)result, device, BYTES, NULL);
        for (long i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, read_part, (void *)i);
        for (long i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    }
    return cuCtxSynchronize();
}
