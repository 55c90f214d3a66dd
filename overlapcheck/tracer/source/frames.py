"""Tells the user's own Python frames from those of libraries."""

import re
import sys
from functools import lru_cache

# A profiler strips `sys.path` from file names, so an installed package shows only its own folder.
_PACKAGES = sys.stdlib_module_names | {
    "accelerate",
    "apex",
    "cuda",
    "cupy",
    "cupyx",
    "deepspeed",
    "jax",
    "lightning",
    "numba",
    "numpy",
    "nvtx",
    "pycuda",
    "pytorch_lightning",
    "torch",
    "torchaudio",
    "torchvision",
    "tqdm",
    "transformers",
    "triton",
    "typing_extensions",
}
_INSTALLED = re.compile(r"(site|dist)-packages/|/lib/python\d|torchinductor_|/torch/(nn|cuda|autograd|optim|utils)/")


@lru_cache(maxsize=1 << 12)
def is_users_file(file: str) -> bool:
    file = file.replace("\\", "/")
    if file.startswith("<"):
        return file.startswith(("<ipython-input", "<stdin>"))
    return not _INSTALLED.search(file) and file.split("/")[0].removesuffix(".py") not in _PACKAGES
