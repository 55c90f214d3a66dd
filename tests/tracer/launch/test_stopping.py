import signal
import subprocess
import sys

import pytest

from overlapcheck.tracer.launch.capture import Capture
from overlapcheck.tracer.launch.program import starts_ranks
from overlapcheck.tracer.launch.record import RecordOptions, record_program
from overlapcheck.tracer.launch.stopping import Stopper

ENDLESS = """#include <cuda.h>
#include <unistd.h>
int main(void) {
    CUfunction kernel;
    cuInit(0), cuModuleGetFunction(&kernel, 0, "nothing");
    for (int i = 0; i < 20000; i++) cuLaunchKernel(kernel, 1, 1, 1, 32, 1, 1, 0, 0, 0, 0), usleep(1000);
    return 3;
}"""


def test_a_native_program_is_ended_with_its_trace_whole(fake_gpu, fake_libraries, compile_c, tmp_path):
    (tmp_path / "endless.c").write_text(ENDLESS)
    compile_c("endless.c", fake_libraries / "libcuda.so.1", "-o", "endless")
    recording = record_program(["./endless"], RecordOptions("cupti", capture=Capture(duration_s=0.5, stop=True)))
    assert (recording.exit_status, recording.trace.info.incomplete) == (0, None)
    assert recording.trace.ops.height < 1000


def test_a_process_that_never_finishes_is_waited_for_and_then_ended(tmp_path):
    now_s = [0.0]
    stopper = Stopper(tmp_path, lambda: now_s[0])
    with subprocess.Popen([sys.executable, "-S", "-c", "input()"], stdin=subprocess.PIPE) as stuck:
        for name in (f"{stuck.pid}.working", f"{stuck.pid}.done", "0.working"):
            (tmp_path / name).touch()
        stopped = []
        for now_s[0] in (0, 4, 6, 17):
            stopper.poll(stuck.pid, is_running=True)
            stopped.append((tmp_path / "stop").exists())
        assert (stopped, stuck.wait(10)) == ([False, False, True, True], -signal.SIGTERM)
    assert not stopper.poll(stuck.pid, is_running=False)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("/env/bin/python3 /env/bin/torchrun train.py", True),
        ("python -u -m torch.distributed.run train.py", True),
        ("python train_and_publish.py torchrun", False),
        ("bash job.sh", False),
    ],
)
def test_only_launchers_of_ranks_are_left_to_end_by_themselves(command, expected):
    assert starts_ranks(command.split()) is expected
