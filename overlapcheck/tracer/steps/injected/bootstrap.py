"""The collector runs this file once CUDA has started, and then calls its `look`. Any Python must be able to parse it.

overlapcheck itself may be absent from the program's Python, or another version, so the folder is loaded by its path.
"""

import os
import sys

_PACKAGE = "_overlapcheck_steps"
_OLDEST_PYTHON = (3, 10)

if __name__ == "builtins" and sys.version_info >= _OLDEST_PYTHON:  # the collector's namespace has no name of its own
    try:
        import importlib.util

        _file = os.path.join(os.path.dirname(os.environ["OVERLAPCHECK_STEPS"]), "__init__.py")
        _spec = importlib.util.spec_from_file_location(_PACKAGE, _file)
        assert _spec is not None
        sys.modules[_PACKAGE] = importlib.util.module_from_spec(_spec)
        look = importlib.import_module(_PACKAGE + ".attach").attach()
    except Exception as problem:
        sys.stderr.write("overlapcheck: steps cannot be seen (" + repr(problem) + "). The program goes on.\n")
