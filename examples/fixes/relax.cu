// The work of the CuPy, PyCUDA and C++ programs: arithmetic whose length `rounds` sets.
extern "C" __global__ void relax(const float *x, float *y, int n, int rounds) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float v = x[i];
    for (int k = 0; k < rounds; k++) v = fmaf(v, 0.9999f, 0.0001f);
    y[i] = v;
}
