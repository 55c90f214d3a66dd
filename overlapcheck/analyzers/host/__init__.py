"""What the host ran between its CUDA calls, from sampled stacks, garbage collections and annotations."""
