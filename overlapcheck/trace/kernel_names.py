"""Reads a kernel's name as a person would: what to call the kernel, and what kind of work it does.

Both are for display. No verdict, finding or prediction depends on them.
"""

import re
from enum import StrEnum
from functools import cache

from overlapcheck.trace.names import function_name


class Work(StrEnum):
    """The kinds of work that GPU time is summed up by."""

    MATRIX_PRODUCTS = "matrix products"
    CONVOLUTIONS = "convolutions"
    ATTENTION = "attention"
    ELEMENTWISE = "elementwise"
    REDUCTIONS = "reductions"  # softmax and normalization too
    COPIES = "copies"
    COMMUNICATION = "communication"
    GRAPHS = "whole graphs"  # launches whose nodes were not recorded
    OTHER = "other kernels"


# These kernels of PyTorch, CUTLASS, Thrust and Eigen run whatever their template argument says.
_GENERIC = re.compile(
    r"\w*elementwise(_grid_stride)?_kernel\w*|reduce_kernel|multi_tensor_apply_kernel"
    r"|Kernel2?|device_kernel|_kernel_agent|static_kernel|EigenMetaKernel"
)
_LAST_OF_A_PATH = re.compile(r"\b([A-Za-z_]\w*)\b(?!::)")
_PLUMBING = re.compile(
    r"gpu_kernel\w*|(Binary|[AB]?Unary|Op)Functor|ReduceOp|func_wrapper_t|\w*TensorListMetadata|\w*ListMetadata"
    r"|enable_sm\w*|ParallelForAgent|policy_\w*|TensorEvaluator|TensorAssignOp|TensorMap|Tensor|TensorIterator\w*"
    r"|\w*OffsetCalculator|(Load|Store)With\w*|[Aa]rray|OpaqueType|BFloat16|Half|Float8\w*|complex|lambda|operator"
    r"|anonymous|namespace|unnamed|void|const|unsigned|signed|bool|char|short|int|long|float|double|true|false"
)
_SUFFIX = re.compile(r"(_kernel|_cuda|_impl|_functor|CUDAKernelImpl|KernelImpl|Functor)+$")
_PREFIX = re.compile(r"^CUDAFunctor(On(Self|Other))?_")

# The first match counts: attention kernels are often named after their products, and products after their reductions.
_WORK = [
    (re.compile(pattern), work)
    for pattern, work in [
        (r"^triton_poi_", Work.ELEMENTWISE),
        (r"^triton_(red|per)_", Work.REDUCTIONS),
        (r"(?i)attention|attn|fmha|sdpa|flash_?(fwd|bwd)", Work.ATTENTION),
        (r"(?i)conv(olution|olve|[123]d|_|$)|fprop|dgrad|wgrad|winograd|implicit_gemm", Work.CONVOLUTIONS),
        (r"(?i)gemm|gemv|matmul|^nvjet_|^Cijk_|splitKreduce|marlin|^mul_mat|^triton_tem_\w*mm", Work.MATRIX_PRODUCTS),
        (r"^CatArrayBatchedCopy|(?i:memcpy|memset|nchwToNhwc|nhwcToNchw)", Work.COPIES),
        (r"(?i)elementwise|pointwise|_elemt_|^multi_tensor_apply_kernel<(?!LpNorm)", Work.ELEMENTWISE),
        (r"(?i)reduc(e|tion)|soft_?max|(layer|rms|batch|group|lp)_?norm|^GammaBeta|^bn_(fw|bw)", Work.REDUCTIONS),
        (r"^cupy_(sum|mean|var|std|prod|max|min|argmax|argmin|all|any)(_with_dtype)?$", Work.REDUCTIONS),
        (r"^cupy_\w+__|^fused_dropout|act_and_mul", Work.ELEMENTWISE),
    ]
]


@cache
def short_name(kernel: str) -> str:
    """The function's own name. A generic kernel keeps the one argument that says what it does: `reduce_kernel<sum>`."""
    if not (kernel.startswith("void ") or "::" in kernel or re.fullmatch(r"\w+[<(].*[>)]", kernel)):
        return kernel
    name = function_name(kernel)
    if not _GENERIC.fullmatch(name) or f"{name}<" not in kernel:
        return name
    arguments = kernel.partition(f"{name}<")[2]
    telling: str | None = next(
        (word for word in _LAST_OF_A_PATH.findall(arguments) if not _PLUMBING.fullmatch(word)), None
    )
    if telling is None:
        return name
    if telling.startswith("cutlass_"):  # cuBLAS spells a whole kernel's name there
        return telling
    return f"{name}<{_SUFFIX.sub('', _PREFIX.sub('', telling)) or telling}>"


@cache
def work_of(kernel: str) -> Work:
    """By the naming habits of the common libraries. Your own kernels mostly count as other kernels."""
    name = short_name(kernel)
    return next((work for pattern, work in _WORK if pattern.search(name)), Work.OTHER)
