"""Builds the optional native parts. Without a compiler or the CUDA headers, the package installs without them."""

import os
import shutil
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

COLLECTOR = "overlapcheck.tracer.collector.liboverlapcheck"
COLLECTOR_SOURCES = Path("overlapcheck/tracer/collector")
HEADERS = ("cuda.h", "cupti.h", "crt/host_defines.h", "nvtx3/nvToolsExt.h")
# For development and CI: a warning is an error, and the installation fails if the collector does not build.
STRICT = os.environ.get("OVERLAPCHECK_STRICT_BUILD") == "1"
# For `make wheel`: every part must build, and against Python's stable ABI, so that one wheel serves 3.11 and later.
PORTABLE = os.environ.get("OVERLAPCHECK_PORTABLE_BUILD") == "1"
WARNINGS = ["-Wall", "-Wextra", *(["-Werror"] if STRICT else [])]
DIRECTIVES = {"boundscheck": False, "wraparound": False, "cdivision": True, "annotation_typing": False}


def cuda_include_folders() -> list[str]:
    """NVIDIA's wheels where they are installed as build requirements, and else a CUDA 13 toolkit."""
    nvcc = shutil.which("nvcc")
    toolkits = [os.environ.get("CUDA_HOME"), nvcc and Path(nvcc).resolve().parents[1], "/usr/local/cuda"]
    folders = [Path(entry, "nvidia/cu13/include") for entry in sys.path]
    folders += [Path(root, place) for root in toolkits if root for place in ("include", "extras/CUPTI/include")]
    holders = (next((folder for folder in folders if (folder / header).is_file()), None) for header in HEADERS)
    return [str(folder) for folder in dict.fromkeys(holders) if folder]


def collector() -> list[Extension]:
    if sys.platform != "linux":
        return []
    includes = [flag for folder in cuda_include_folders() for flag in ("-isystem", folder)]
    extension = Extension(
        COLLECTOR,
        sources=sorted(map(str, COLLECTOR_SOURCES.rglob("*.c"))),
        depends=sorted(map(str, COLLECTOR_SOURCES.rglob("*.h"))),
        include_dirs=[str(COLLECTOR_SOURCES)],
        define_macros=[("_GNU_SOURCE", None)],
        extra_compile_args=["-std=gnu11", "-O2", "-g0", "-fvisibility=hidden", *WARNINGS, *includes],
        # NVTX unloads a tool that it finds no use for, while the driver may still be calling it.
        extra_link_args=["-pthread", "-Wl,-z,nodelete"],
        libraries=["dl"],
        optional=not (STRICT or PORTABLE),
    )
    return [extension]


def compiled_modules() -> list[Extension]:
    """A .pxd file marks the plain module beside it as worth compiling."""
    modules = [path.with_suffix(".py") for path in sorted(Path("overlapcheck").rglob("*.pxd"))]
    return [
        Extension(
            ".".join(path.with_suffix("").parts),
            [str(path)],
            depends=[str(path.with_suffix(".pxd"))],
            extra_compile_args=[] if sys.platform == "win32" else ["-O2", "-g0"],
            define_macros=[("Py_LIMITED_API", "0x030B0000")] if PORTABLE else [],
            py_limited_api=PORTABLE,
            optional=not PORTABLE,
        )
        for path in modules
    ]


class BuildNativeParts(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        """The collector is a plain library that any process can load, so its name has no Python version in it."""
        if fullname.endswith(COLLECTOR.rpartition(".")[2]):
            return os.path.join(*fullname.split(".")) + ".so"
        return super().get_ext_filename(fullname)

    def build_extensions(self) -> None:
        if PORTABLE:  # a Python from pyenv or conda would add its own folder to where libraries are looked for
            self.compiler.linker_so = [word for word in self.compiler.linker_so if not word.startswith("-Wl,-rpath")]
        super().build_extensions()

    def build_extension(self, extension: Extension) -> None:
        if extension.sources[0].endswith(".py"):
            try:
                from Cython.Build import cythonize
                from Cython.Compiler.Errors import CompileError
            except ImportError:
                if not extension.optional:
                    raise
                return self.warn(f"{extension.name} stays plain Python: Cython is not installed")
            try:
                [translated] = cythonize([extension], build_dir="build/cython", compiler_directives=DIRECTIVES)
            except CompileError:
                if not extension.optional:
                    raise
                return self.warn(f"{extension.name} stays plain Python: Cython could not translate it")
            extension.sources = translated.sources
        return super().build_extension(extension)


setup(
    ext_modules=collector() + compiled_modules(),
    cmdclass={"build_ext": BuildNativeParts},
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if PORTABLE else {},
)
