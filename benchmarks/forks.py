"""Imports some modules once, and then runs each of several scripts in a fork: `forks.py PLAN.json`."""

import importlib
import json
import os
import runpy
import sys
from pathlib import Path


def has_started_cuda():
    return any("nvidia-uvm" in os.path.realpath(path) for path in Path("/proc/self/fd").iterdir())


def fork_each(plan):
    """Returns in each child, with what it is to run."""
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # the usual check starts CUDA, which no fork can then use
    for module in plan["imports"]:
        importlib.import_module(module)
    anew, children = has_started_cuda(), {}
    for script in plan["scripts"]:
        if not (child := os.fork()):
            os.environ.update(script["environment"])
            if anew:
                os.execv(sys.executable, [sys.executable, *script["arguments"]])
            return script["arguments"]
        children[child] = script["ended"]
    while children:
        if ended := children.pop(os.wait()[0], None):
            Path(ended).touch()
    os._exit(0)


sys.argv = fork_each(json.loads(Path(sys.argv[1]).read_text()))
sys.path[0] = os.path.dirname(os.path.abspath(sys.argv[0]))
runpy.run_path(os.path.abspath(sys.argv[0]), run_name="__main__")
