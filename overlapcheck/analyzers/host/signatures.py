"""The frames and annotations by which a loader or a compiler is recognised. Each is tied to a library's own files."""

import polars as pl

_FILE, _LIBRARY = pl.col("file"), pl.col("library")
_FUNCTION = pl.col("function").str.replace(r"^.*\.", "")  # from Python 3.11 on, a method comes with its class


def _in(file: str, *functions: str) -> pl.Expr:
    """`file` is a regular expression for the start of a path within the installation folder."""
    inside = _LIBRARY.is_not_null() & _FILE.str.contains(f"(^|/)({file})")
    return inside & _FUNCTION.is_in(functions) if functions else inside


_TORCH_LOADER = r"torch/utils/data/dataloader\.py"

TORCH_LOADER = _in(_TORCH_LOADER, "__next__", "__iter__", "_next_data", "_shutdown_workers")
TORCH_DATA = _in(r"torch/utils/data/")
"""In the main process or in a worker."""
LOADER = (
    TORCH_LOADER
    | _in(r"torch/utils/data/_utils/(collate|fetch|pin_memory)\.py")
    | _in(r"datasets/(arrow_dataset|iterable_dataset)\.py", "__getitem__", "__getitems__", "__iter__")
    | _in(r"tensorflow/python/data/ops/|grain/|webdataset/", "__next__")
)
WAITS_FOR_WORKERS = _in(_TORCH_LOADER, "_get_data", "_try_get_data")
STARTS_OR_STOPS_WORKERS = _in(_TORCH_LOADER, "_shutdown_workers") | _in(r"multiprocessing/process\.py", "start")
FETCHES_A_BATCH = _in(r"torch/utils/data/_utils/fetch\.py")
PINNING_THREAD = _in(r"torch/utils/data/_utils/pin_memory\.py", "_pin_memory_loop")
PINS = pl.col("code").str.contains(r"\.pin_memory\(") | _in(r"torch/utils/data/_utils/pin_memory\.py")

MAY_PREPARE_A_BATCH = (
    PINS
    | (_LIBRARY.is_null() & _FUNCTION.str.contains(r"^__getitems?__$|(^|_)collate(_|$)"))
    | _LIBRARY.is_in(["PIL", "albumentations", "cv2", "h5py", "imageio", "librosa", "soundfile", "tokenizers"])
    | _in(r"torchvision/(transforms|io|datasets)/|transformers/(tokenization|image_processing|data/)")
)
"""These also serve other ends, so they count as loading only where an upload follows."""

TORCH_COMPILER = (
    _in(r"torch/_dynamo/convert_frame\.py", "_compile", "compile_inner")
    | _in(r"torch/_dynamo/backends/common\.py", "_wrapped_bw_compiler")
    | _in(r"torch/_inductor/compile_fx\.py|torch/_functorch/aot_autograd\.py", "compile_fx", "aot_module_simplified")
)
JAX_COMPILER = (
    _in(r"jax/_src/compiler\.py")
    | _in(r"jax/_src/interpreters/mlir\.py", "lower_jaxpr_to_module")
    | _in(r"jax/_src/interpreters/partial_eval\.py", "trace_to_jaxpr", "trace_to_jaxpr_dynamic")
    | _in(r"jax/_src/pjit\.py", "_pjit_call_impl_python", "_pjit_lower", "_trace_for_jit", "_infer_params")
)
KERNEL_COMPILER = (
    _in(r"triton/compiler/|cupy/cuda/compiler\.py|pycuda/compiler\.py")
    | _in(r"triton/runtime/autotuner\.py", "_bench")
    | _in(r"torch/_inductor/runtime/triton_heuristics\.py", "autotune_to_one_config", "precompile")
    | _in(r"torch/_inductor/compile_fx\.py", "compile_fx_inner")
    | _in(r"numba/core/dispatcher\.py|(numba_cuda/)?numba/cuda/dispatcher\.py", "compile")
    | _LIBRARY.str.contains(r"^lib(nvrtc|nvJitLink|nvidia-ptxjitcompiler)\b")
)
COMPILER = TORCH_COMPILER | JAX_COMPILER | KERNEL_COMPILER

JAX_READS = _in(r"jax/_src/array\.py", "_value")
JAX_WAITS = JAX_READS | _in(r"jax/_src/api\.py", "block_until_ready") | pl.col("code").str.contains(r"_until_ready\(\)")
"""JAX waits for the GPU on a lock of its own, with no CUDA call."""

BACKWARD = _in(r"torch/autograd/(graph|__init__)\.py")
"""The calling thread sleeps here while PyTorch's own thread dispatches the backward pass."""
TORCH_DECORATOR = _in(r"torch/utils/_contextlib\.py")
"""`torch.no_grad()` puts this frame between the user's line and another library's function, such as `generate()`."""
TORCH_MODULE = _in(r"torch/nn/modules/module\.py")
OPTIMIZER = _in(r"torch/optim/")
TRAINER = _in(r"transformers/trainer\.py")

# PyTorch's own annotations, which its profiler and `emit_nvtx` both write.
LOADER_RANGE = r"^enumerate\(DataLoader\)#"
WORKERS_RANGE = r"^enumerate\(DataLoader\)#_MultiProcessing"
COMPILER_RANGE = r"^(_compile\.|entire_frame_compile|compile_fx|backend_compile).*\(dynamo_timed\)|^XlaCompile:#"
