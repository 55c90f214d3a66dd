import json
import subprocess
import sys
from importlib.util import find_spec

import folders
import pytest

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not find_spec("pycuda"), reason="needs PyCUDA")]

PIPELINE = folders.ROOT / "examples" / "pipeline.py"


def overlapcheck(folder, command, *arguments):
    full = [sys.executable, "-m", "overlapcheck", command, "--json", "-", *arguments]
    done = subprocess.run(full, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_a_sweep_prefers_several_streams_and_survives_a_bad_value(tmp_path):
    program = [str(PIPELINE), "--variant", "fixed", "--streams", "{streams}"]
    result = overlapcheck(tmp_path, "sweep", "--vary", "streams=1,0,4", *program)
    assert result["best"] == {"streams": "4"}
    assert [point["failure"] is not None for point in result["points"]] == [False, True, False]
    assert (tmp_path / "pipeline.sweep.html").is_file()


def test_the_lab_runs_here_and_its_fixes_remove_the_warnings(tmp_path):
    result = overlapcheck(tmp_path, "lab")
    assert not result["recorded"]
    assert [stage["failure"] for stage in result["stages"] if stage["failure"]] == []
    verdicts = [stage["diagnosis"]["verdict"] for stage in result["stages"][:4]]
    assert verdicts == ["fixable", "fixable", "healthy", "healthy"]
