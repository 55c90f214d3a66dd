import pytest

from overlapcheck.trace.kernel_names import Work, short_name, work_of

ADD = "at::native::CUDAFunctor_add<c10::BFloat16>"
MULTIPLY = "at::native::BinaryFunctor<float, float, float, at::native::binary_internal::MulFunctor<float> >"
GELU = "at::native::GeluCUDAKernelImpl(at::TensorIteratorBase&, at::native::GeluType)::{lambda()#2}"
SUM = "at::native::ReduceOp<float, at::native::func_wrapper_t<float, at::native::sum_functor<float, float, float> > >"
SGEMM = "cutlass_80_simt_sgemm_128x32_8x5_nn_align1"


@pytest.mark.parametrize(
    ("kernel", "name", "work"),
    [
        (
            f"void at::native::unrolled_elementwise_kernel<{ADD}, 4>(int)",
            "unrolled_elementwise_kernel<add>",
            Work.ELEMENTWISE,
        ),
        (
            f"void at::native::elementwise_kernel<(int)128, {MULTIPLY}>(int)",
            "elementwise_kernel<Mul>",
            Work.ELEMENTWISE,
        ),
        (f"void at::native::elementwise_kernel<8, {GELU}>(int)", "elementwise_kernel<Gelu>", Work.ELEMENTWISE),
        (f"void at::native::reduce_kernel<128, 4, {SUM}>(T3)", "reduce_kernel<sum>", Work.REDUCTIONS),
        (f"void cutlass::Kernel2<{SGEMM}>({SGEMM}::Params)", SGEMM, Work.MATRIX_PRODUCTS),
        ("void cublasLt::splitKreduce_kernel<32, 16, int>(int)", "splitKreduce_kernel", Work.MATRIX_PRODUCTS),
        (
            "void at::native::(anonymous namespace)::softmax_warp_forward<float>(float*)",
            "softmax_warp_forward",
            Work.REDUCTIONS,
        ),
        ("relax(float*, int)", "relax", Work.OTHER),
        ("cudnn_sdpa_sm90_flash_fprop_wgmma_f16", None, Work.ATTENTION),
        ("sm90_xmma_fprop_implicit_gemm_bf16", None, Work.CONVOLUTIONS),
        ("triton_poi_fused_addmm_convolution_0", None, Work.ELEMENTWISE),
        ("cupy_multiply__float32_float32_float32", None, Work.ELEMENTWISE),
        ("convert_pixels", None, Work.OTHER),
        ("my kernel (second pass)", None, Work.OTHER),
    ],
)
def test_a_kernel_goes_by_what_it_does(kernel, name, work):
    assert (short_name(kernel), work_of(kernel)) == (name or kernel, work)
