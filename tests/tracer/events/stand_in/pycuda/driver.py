from pycuda._driver import *  # noqa: F403
from pycuda._driver import Function


def function_call(function, *, grid, block, stream=None):
    function._launch_kernel(grid, block, b"", 0, stream)


Function.__call__ = function_call
