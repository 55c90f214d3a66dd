/* A native program that computes and sleeps between launches. It fails if a signal interrupts a system call. */
#include <cuda.h>
#include <poll.h>
#include <time.h>
#include <unistd.h>

static void launch(void) { cuLaunchKernel(NULL, 1, 1, 1, 32, 1, 1, 0, NULL, NULL, NULL); }

__attribute__((noinline)) double prepare_batch(long ticks) {
    volatile double sum = 0;
    for (clock_t end = clock() + ticks; clock() < end;)
        for (int i = 0; i < 20000; i++) sum += i; /* site: computes */
    return sum;
}

__attribute__((noinline)) int wait_for_input(void) {
    return usleep(60000) != 0; /* site: sleeps */
}

int main(void) {
    int failures = cuInit(0);
    launch();
    prepare_batch(CLOCKS_PER_SEC / 10); /* site: calls */
    failures += wait_for_input();
    for (int i = 0; i < 40; i++) {
        prepare_batch(CLOCKS_PER_SEC / 2000);
        failures += poll(NULL, 0, 1) != 0; /* never restarted after a handler */
    }
    launch();
    return failures;
}
