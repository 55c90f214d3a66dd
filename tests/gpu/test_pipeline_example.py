"""`overlapcheck run examples/pipeline.py` names the cause and the line of each slow variant, under both recorders."""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import folders
import pytest

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not find_spec("pycuda"), reason="needs PyCUDA")]

PIPELINE = folders.ROOT / "examples" / "pipeline.py"
RECORDERS = ["cupti", "events"]
CULPRITS = {  # the function, and what the line must call
    "early-sync": ("wait_after_every_chunk", "stream.synchronize()"),
    "pageable-copy": ("wait_once", "cuda.memcpy_"),
    "single-stream": ("forget_the_streams", "cuda.memcpy_"),
    "default-stream-barrier": ("count_progress", "cuda.memset_d32_async("),
    "broad-sync": ("hand_over_through_the_host", "cuda.Context.synchronize()"),
    "blocking-copy": ("download_synchronously", "cuda.memcpy_dtoh("),
}


def run(folder, recorder, variant):
    command = ["run", "--recorder", recorder, "--json", "-", str(PIPELINE), "--variant", variant]
    done = subprocess.run([sys.executable, "-m", "overlapcheck", *command], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["trace"]["source"].startswith(recorder)
    assert [(device["kernels"], device["copies"]) for device in result["devices"]] == [(20, 40)]
    return result, [finding for finding in result["findings"] if finding["severity"] != "note"]


@pytest.mark.parametrize("recorder", RECORDERS)
@pytest.mark.parametrize("rule", CULPRITS)
def test_a_slow_variant_is_blamed_on_its_own_rule_and_line(tmp_path, recorder, rule):
    result, warnings = run(tmp_path, recorder, rule)
    assert result["verdict"] == "fixable"
    assert warnings[0]["rule"] == rule
    function, call = CULPRITS[rule]
    for place in (finding["location"] for finding in warnings):
        assert (Path(place["file"]).name, place["function"]) == ("pipeline.py", function)
        assert call in PIPELINE.read_text().splitlines()[place["line"] - 1]


@pytest.mark.parametrize("recorder", RECORDERS)
def test_the_fixed_variant_has_no_warning(tmp_path, recorder):
    result, warnings = run(tmp_path, recorder, "fixed")
    assert (result["verdict"], warnings) == ("healthy", [])
