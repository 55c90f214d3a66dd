/* Reads the tensor maps through which kernels use the Tensor Memory Accelerator (TMA). */
#pragma once
#include "races/footprints.h"

/* Adds the whole tensor that the map describes. False if it cannot be read. */
bool tensor_maps_add(Footprint *footprint, const Tensor *tensor);
/* Whether a launch's arguments hold a tensor map. */
bool tensor_maps_among(const char *arguments, size_t bytes);
