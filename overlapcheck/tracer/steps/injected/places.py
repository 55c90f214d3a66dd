"""What a function's file, name and text say about whether its loops can be the program's steps."""

import linecache
import os
import re
import sys
from types import CodeType

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_RECORDER = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_INSTALLED = re.compile(r"/(site|dist)-packages/")
_GPU_LIBRARIES = ("torch", "jax", "cupy", "cupyx", "pycuda", "numba", "numpy", "nvtx", "tqdm")
# Whatever these call is a layer, or is being traced by a compiler.
_BELOW_A_STEP = (
    *(f"torch.{part}" for part in ("nn", "optim", "autograd", "_dynamo", "_inductor", "_functorch")),
    *("jax._src", "flax", "triton"),
)
_LOADS_A_MODEL = {"from_pretrained", "load_state_dict", "load_model", "load_weights"}
_GENERATES_TOKENS = "/transformers/generation/utils.py"
_DECODING_METHODS = {"_sample", "_beam_search", "_assisted_decoding", "_greedy_search", "greedy_search", "sample"}
_PREPARES = re.compile(r"(?i)warm|parameters\(|modules\(|children\(|state_dict")
_MAKES_DATA = re.compile(r"\b(rand\w*|zeros\w*|ones\w*|empty\w*|full|arange|normal_?|uniform_?|init\.\w+)\(")


def is_below_a_step(code: CodeType) -> bool:
    return _lies_in(code, _BELOW_A_STEP) or code.co_name in _LOADS_A_MODEL


def is_installed(code: CodeType) -> bool:
    return _INSTALLED.search(code.co_filename) is not None


def can_hold_the_loop(code: CodeType) -> bool:
    if _lies_in(code, _GPU_LIBRARIES) or code.co_filename.startswith(_RECORDER):
        return False
    return is_installed(code) or not code.co_filename.startswith((_STANDARD_LIBRARY, "<frozen"))


def _lies_in(code: CodeType, packages: tuple[str, ...]) -> bool:
    """By where they were imported from, because users name their own folders `jax` and `torch` too."""
    files = (getattr(sys.modules.get(package), "__file__", None) for package in packages)
    return code.co_filename.startswith(tuple(os.path.dirname(file) + os.sep for file in files if file))


def generates_tokens(code: CodeType) -> bool:
    return code.co_filename.endswith(_GENERATES_TOKENS) and code.co_name in _DECODING_METHODS


def counts_epochs(code: CodeType, line: int) -> bool:
    header = _text(code, line).partition("#")[0].lower()
    variable, is_for, values = header.partition(" in ")
    return "epoch" in variable or bool(is_for and re.search(r"epochs\b", values))


def prepares(code: CodeType, line: int) -> bool:
    return code.co_name == "__init__" or _PREPARES.search(f"{code.co_name} {_text(code, line)}") is not None


def makes_data(code: CodeType, line: int) -> bool:
    return _MAKES_DATA.search(_text(code, line)) is not None


def _text(code: CodeType, line: int) -> str:
    return linecache.getline(code.co_filename, line)
