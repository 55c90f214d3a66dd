"""Arrays, intervals, graph walks and phrases. Nothing here knows CUDA."""
