/* Two launches from the same depth of the stack, which the collector must tell apart. For the fake driver only. */
#include <cuda.h>

static int step(void) {
    int failed = cuLaunchKernel(0, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0);  // site: first
    failed += cuLaunchKernel(0, 2, 1, 1, 1, 1, 1, 0, 0, 0, 0);     // site: second
    return failed;
}

int main(void) {
    int failed = cuInit(0);
    for (int i = 0; i < 3; i++) failed += step();
    return failed;
}
