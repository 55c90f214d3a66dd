"""Tells the user's own frames, Python and native, from those of libraries. Every recorder and importer asks here."""

import os
import re
import sys
from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import Path

from overlapcheck.trace.kinds import Library

STANDARD, GENERATED = "<standard library>", "<generated>"
GPU_LIBRARIES = {
    "torch": Library.PYTORCH,
    "jax": Library.JAX,
    "cupy": Library.CUPY,
    "cupyx": Library.CUPY,
    "pycuda": Library.PYCUDA,
}
_TYPED_IN = ("<stdin>", "<ipython-input", "<python-input")
_CONSTRUCTOR_SHIM = "__init__"
"""From CPython 3.13, a frame with this file name stands between a class's `__init__` and a hot line that calls it."""
_OWN_PACKAGE = Path(__file__).resolve().parents[2]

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
_INSTALLED = re.compile(r"(site|dist)-packages/|/lib/python\d|(?=/torch/(nn|cuda|autograd|optim|utils)/)/")

# Whole names, since a user's library may well be called libcustom.so or libnvme_reader.so.
_CUDA_LIBRARY = (
    r"cublas\w*|cudnn\w*|cufft\w*|curand|cusolver\w*|cusparse\w*|cutensor\w*|cufile\w*|cudss|nccl|npp[a-z]{0,6}"
)
_SYSTEM_LIBRARY = (
    r"cuda|nvcuda|cudart|cupti|nvidia-[\w-]+|nvrtc[\w-]*|nvJitLink|nvToolsExt|nvperf\w*|nvjpeg|nvshmem\w*|Tools[A-Z]\w+"
    r"|c|pthread|stdc\+\+|gcc_s|gomp|ld|ld-linux[\w-]*|overlapcheck"
)
_PYTHON_LIBRARY = r"torch(_\w+)?|c10(_\w+)?|python[\d.]*"
_MODULE_FILE = r"(?:^|[/\\])(?:lib)?({})(?:64_\d+)?(?:\.so[\d.]*|\.dll|\.exe|-[\da-f.]+\.so[\d.]*)?$"
_LIBRARY_MODULE = re.compile(_MODULE_FILE.format(f"{_CUDA_LIBRARY}|{_SYSTEM_LIBRARY}|{_PYTHON_LIBRARY}"))
_CUDA_LIBRARY_MODULE = re.compile(_MODULE_FILE.format(_CUDA_LIBRARY))
_EXTENSION_OR_PSEUDO_MODULE = re.compile(r"-packages/|\.cpython-|^\[")
_LIBRARY_SYMBOL = re.compile(
    r"(\w+ )?(_*cu(da)?[A-Z]|(lib)?cudart(_|::|$)|__cuda|__device_stub|_start$|__libc_|thrust::|cub::|std::)"
)
_UNNAMED_SYMBOL = re.compile(r"0x|\[|\?\?$")
_SYSTEM_SOURCE = re.compile(
    r"^/usr/(include|lib)/|/(cuda[-.\d]*|targets/[^/]+|cu\d+|cuda_runtime)/include/|/(thrust|cub|cccl)/|tmpxft_|\.stub\.c$"
)


@lru_cache(maxsize=1 << 12)
def library_module(file: str, folder: Path | None = None) -> str | None:
    """The dotted name of the library module in a Python file; None for the user's own code.

    `folder` is the program's working directory, where its files are on this machine. Else only the name can tell.
    """
    if file == _CONSTRUCTOR_SHIM:
        return GENERATED
    if file.startswith("<"):
        return None if file.startswith(_TYPED_IN) else GENERATED
    if re.search(r"(^|[/\\])torchinductor_", str(folder / file if folder else file)):
        return GENERATED
    if folder is None:
        return _module_by_name(file.replace("\\", "/"))
    return _module_on_disk(Path(os.path.normpath(folder / file)))


def is_users_file(file: str) -> bool:
    """For a Python file of another machine."""
    return library_module(file) is None


def is_users_module(path: str) -> bool:
    """For an executable or a shared library."""
    return not (_LIBRARY_MODULE.search(path) or _EXTENSION_OR_PSEUDO_MODULE.search(path))


def is_cuda_library(path: str) -> bool:
    """A library such as cuBLAS, which makes CUDA calls for the user's line."""
    return bool(_CUDA_LIBRARY_MODULE.search(path))


def is_library_symbol(function: str) -> bool:
    """A function of CUDA or C++ that can be compiled into the user's own module."""
    return bool(_LIBRARY_SYMBOL.match(function))


def is_users_function(function: str, source_file: str | None = None) -> bool:
    """For a frame in the user's module. The file decides where known: inlined code can carry its caller's name."""
    if source_file:
        return not _SYSTEM_SOURCE.search(source_file)
    return not (_UNNAMED_SYMBOL.match(function) or is_library_symbol(function))


def shareable_path(file: str, folder: Path) -> str:
    """The path from the working directory or the installation folder, or else the bare name: never a home folder."""
    if file.startswith("<"):
        return file
    path = Path(os.path.normpath(folder / file))
    workloads = _OWN_PACKAGE.parent if path.is_relative_to(_OWN_PACKAGE) else None
    for root in (_installation(path), folder if folder != folder.parent else None, workloads):
        if root is not None and path.is_relative_to(root):
            return path.relative_to(root).as_posix()
    return path.name


def _module_by_name(file: str) -> str | None:
    roots = list(_INSTALLED.finditer(file))
    if roots and roots[-1][0].startswith("/lib/"):
        return STANDARD
    parts = file[roots[-1].end() if roots else 0 :].removesuffix(".py").split("/")
    if not roots and parts[0] not in _PACKAGES:
        return None
    return STANDARD if parts[0] in sys.stdlib_module_names else _dotted(parts)


def _module_on_disk(path: Path) -> str | None:
    root = _OWN_PACKAGE.parent if path.is_relative_to(_OWN_PACKAGE) else _installation(path)
    if root is None:
        return GENERATED if _is_console_script(path) else None
    parts = path.relative_to(root).with_suffix("").parts
    if parts[:2] == ("overlapcheck", "workloads") and parts[2:] != ("attributes",):  # which is their library
        return None
    return STANDARD if _is_standard_library(root) else _dotted(parts)


def _dotted(parts: Iterable[str]) -> str:
    return ".".join(part for part in parts if part != "__init__")


def _is_standard_library(folder: Path) -> bool:
    return folder.parent.name.startswith("lib") and re.fullmatch(r"python3\.\d+t?", folder.name) is not None


def _is_console_script(path: Path) -> bool:
    return path.parent.name == "bin" and not path.suffix and os.path.exists(path.with_name("python3"))


@cache
def _installation(path: Path) -> Path | None:
    """The folder on the module search path under which a library's file was installed."""
    child = path
    for parent in path.parents:
        if parent.name in ("site-packages", "dist-packages") or child.name in _installed_names(parent):
            return parent
        if _is_standard_library(parent):
            return parent
        if child.name in GPU_LIBRARIES and os.path.isfile(child / "__init__.py") and not _in_package(parent):
            return parent  # built from source
        child = parent
    return None


def _in_package(folder: Path) -> bool:
    return os.path.isfile(folder / "__init__.py")


@cache
def _installed_names(folder: Path) -> frozenset[str]:
    """What `pip install --target` put in a folder."""
    names: set[str] = set()
    try:
        for record in folder.glob("*.dist-info/RECORD"):
            names.update(re.findall(r"(?m)^[^/,\n]+", record.read_text(errors="replace")))
    except OSError:
        pass
    return frozenset(names)
