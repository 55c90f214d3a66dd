"""Filters images in the frequency domain with CuPy, with no ranges: `cupy_fft.py [FIX...]`.

Each fix is one piece of overlapcheck's advice: `pin-images`, `pin-results`, `async` or `streams`.
"""

import sys

import cupy as cp
import cupyx
import numpy as np

fixes = sys.argv[1:]
SHAPE, IMAGES = (2048, 2048), 40
images = [(cupyx.empty_pinned if "pin-images" in fixes else np.empty)(SHAPE, np.float32) for _ in range(IMAGES)]
results = [(cupyx.empty_pinned if "pin-results" in fixes else np.empty)(SHAPE, np.float32) for _ in images]
for number, (image, result) in enumerate(zip(images, results, strict=True)):
    image[:], result[:] = number, 0
response = cp.full(SHAPE, 0.9, cp.complex64)
streams = [cp.cuda.Stream(non_blocking=True) if "streams" in fixes else cp.cuda.Stream.null for _ in range(4)]
cp.cuda.Device().synchronize()


def sharpen(image):
    for _ in range(6):
        image = cp.fft.ifft2(cp.fft.fft2(image) * response)
    return cp.ascontiguousarray(image.real)


for number, (image, result) in enumerate(zip(images, results, strict=True)):
    with streams[number % 4]:
        on_gpu = cp.asarray(image)
        sharpen(on_gpu).get(out=result, blocking="async" not in fixes)
cp.cuda.Device().synchronize()
np.testing.assert_allclose(results[-1][0, 0], (IMAGES - 1) * 0.9**6, rtol=1e-3)
