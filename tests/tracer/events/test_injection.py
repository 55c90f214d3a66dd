"""The injected recorder in a real child process, over a stand-in for PyCUDA and the driver."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import polars as pl
import pytest

from overlapcheck.trace.kinds import Lack
from overlapcheck.tracer.events.decode import decode_events
from overlapcheck.tracer.events.launch import events_environment
from overlapcheck.tracer.launch.capture import Capture

STAND_IN = Path(__file__).with_name("stand_in")
RECORDER = "sys.modules['_overlapcheck_events.attach']._recorder()"


@pytest.fixture
def record(tmp_path):
    def run(body, capture=None, python=sys.executable, status=0):
        (tmp_path / "program.py").write_text("import os, sys, pycuda, pycuda.driver as cuda\n" + textwrap.dedent(body))
        folder = tmp_path / "journals"
        folder.mkdir()
        base = os.environ | {"PYTHONPATH": str(STAND_IN)}
        environment = base | events_environment(folder, capture or Capture(), base)
        done = subprocess.run([python, "program.py"], cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return decode_events(folder), done

    return run


def code_of(trace):
    return trace.sites["code"].gather(trace.calls["site"]).to_list()


def test_copies_and_kernels_carry_their_details(record):
    trace, _ = record("""
        stream, device = cuda.Stream(1), cuda.mem_alloc(64)
        kernel = cuda.Module().get_function("scale")
        cuda.memcpy_htod_async(device, cuda.pagelocked_empty(64, "u1"), stream=stream)
        kernel(grid=(3, 2), block=(32, 4, 1), stream=cuda.Stream())
        cuda.memcpy_dtoh(cuda.HostArray(32), device)
        cuda.memset_d32(device, 0, 4)
    """)
    ops = trace.ops.sort("call").join(trace.streams.rename({"kind": "on"}), ["pid", "stream"], maintain_order="left")
    assert ops.select("kind", "on", "bytes", "host_memory").rows() == [
        ("h2d", "non_blocking", 64, "pinned"),
        ("kernel", "blocking", None, None),
        ("d2h", "legacy", 32, "pageable"),
        ("memset", "legacy", 16, None),
    ]
    assert ops["destination"][0] == ops["source"][2] == 0x7000
    assert ops.select("name", "blocks", "block_threads", "registers", "shared_bytes").row(1) == (
        "scale",
        6,
        128,
        16,
        128,
    )
    calls = trace.calls[ops["call"]]
    assert calls["name"].to_list() == ["cuMemcpyHtoDAsync", "cuLaunchKernel", "cuMemcpyDtoH", "cuMemsetD32"]
    site = trace.sites.row(calls["site"][1], named=True)
    assert (site["file"], site["line"], site["library_frame"]) == ("program.py", 6, "pycuda.driver.function_call")
    assert trace.devices["name"].to_list() == ["Stand-in"]
    assert trace.info.incomplete is None


def test_a_pitched_copy_has_its_direction_size_and_corner(record):
    trace, _ = record("""
        copy = cuda.Memcpy2D()
        copy.set_src_device(0x7000)
        copy.set_dst_host(cuda.HostArray(64))
        copy.width_in_bytes, copy.height, copy.src_pitch, copy.src_y = 8, 4, 0x100, 2
        copy(aligned=True)
        copy(cuda.Stream())
    """)
    assert trace.calls["name"].to_list() == ["cuMemcpy2D", "cuMemcpy2DAsync"]
    assert trace.ops.select("kind", "bytes", "source").unique().rows() == [("d2h", 32, 0x7200)]


def test_event_edges_name_their_event_and_streams(record):
    trace, _ = record("""
        producer, consumer, first, second = cuda.Stream(), cuda.Stream(), cuda.Event(), cuda.Event()
        first.record(producer)
        second.record()
        consumer.wait_for_event(first)
        consumer.is_done()
    """)
    first, second, wait, query = trace.calls.rows(named=True)
    assert wait["event"] == first["event"] != second["event"]
    assert len({first["stream"], second["stream"], wait["stream"]}) == 3
    assert (query["stream"], query["result"]) == (wait["stream"], 600)


def test_each_free_is_recorded_once_at_its_line(record):
    trace, _ = record("""
        dropped, freed, pool = cuda.mem_alloc(1), cuda.mem_alloc(1), cuda.DeviceMemoryPool()
        del dropped
        freed.free()
        del freed
        pool.allocate(1)
        pool.allocate(1)
        pool.free_held()
    """)
    assert list(zip(trace.calls["kind"], code_of(trace), strict=True))[2:] == [
        ("free", "del dropped"),
        ("free", "freed.free()"),
        ("alloc", "pool.allocate(1)"),
        ("free", "pool.free_held()"),
    ]


def test_the_programs_errors_reach_it_unchanged(record):
    trace, done = record("""
        for call in (lambda: cuda.mem_alloc(1 << 50), lambda: cuda.memcpy_htod(1)):
            try:
                call()
            except Exception as error:
                print(type(error).__name__)
    """)
    assert done.stdout.split() == ["MemoryError", "TypeError"]
    assert trace.calls.select("name", "result").rows() == [("cuMemAlloc", 2)]
    assert trace.info.dropped_records == 0


def test_a_faulted_context_counts_as_dropped_records(record):
    trace, _ = record("pycuda.sticky_error = 700\ncuda.memset_d32(1, 0, 1)")
    assert (trace.ops.height, trace.info.dropped_records) == (0, 1)


def test_work_captured_into_a_graph_is_not_bracketed(record):
    trace, done = record("""
        stream = cuda.Stream()
        stream.capturing = True
        cuda.memcpy_htod_async(1, cuda.HostArray(8), stream)
        stream.capturing = False
        stream.synchronize()
    """)
    assert (trace.calls["kind"].to_list(), trace.ops.height) == (["captured", "stream_sync"], 0)
    assert done.stdout == ""
    assert "blocking" in trace.streams["kind"].to_list()
    assert "graphs" in trace.info.notices[0]


def test_every_form_of_nvtx_range_is_recorded(record):
    trace, _ = record("""
        import nvtx
        @nvtx.annotate()
        def decorated():
            with nvtx.annotate("with", domain="mine"):
                cuda.Context.synchronize()
        decorated()
        nvtx.end_range(nvtx.start_range("started \\udcff"))
        domain = nvtx.get_domain("fast")
        domain.push_range(domain.get_event_attributes("attributes"))
        domain.pop_range()
        nvtx.pop_range()
        nvtx.push_range("never popped")
    """)
    assert trace.ranges.select("name", "domain", "closed").rows() == [
        ("decorated", None, True),
        ("with", "mine", True),
        ("started ?", None, True),
        ("attributes", "fast", True),
        ("never popped", None, False),
    ]


def test_skip_and_steps_keep_only_those_instances(record):
    trace, _ = record(
        """
        import nvtx
        for size in range(1, 7):
            with nvtx.annotate("step"):
                cuda.memset_d32(1, 0, size)
        """,
        Capture(range_name="st*p", skip=2, steps=3),
    )
    assert sorted(trace.ops["bytes"]) == [12, 16, 20]
    assert trace.ranges["closed"].to_list() == [True] * 3


LOOP = """
    kernel = cuda.Module().get_function("scale")
    for blocks in range(1, {end}):
        kernel(grid=(blocks, 1), block=(32, 1, 1))
"""


@pytest.mark.parametrize("step_at", [None, "program.py:5"])
def test_skip_and_steps_need_no_range(record, step_at):
    trace, _ = record(LOOP.format(end=9), Capture(skip=2, steps=3, step_at=step_at))
    assert sorted(trace.ops["blocks"]) == [3, 4, 5]
    assert trace.ranges["name"].to_list() == [step_at or "loop at program.py:4"] * 3


def test_stop_ends_the_program_once_the_launcher_agrees(record):
    agree = "open('journals/stop', 'w').close()"
    trace, done = record(textwrap.dedent(LOOP).format(end=10**9) + "    " + agree, Capture(steps=3, stop=True))
    assert (trace.ranges.height, trace.info.incomplete, done.stderr) == (3, None, "")


def test_the_profiler_api_bounds_the_capture(record):
    trace, _ = record(
        """
        for size, switch in enumerate([cuda.start_profiler, cuda.stop_profiler, cuda.start_profiler, int], 1):
            cuda.memset_d32(1, 0, size)
            switch()
        """,
        Capture(profiler_api=True),
    )
    assert trace.ops["bytes"].to_list() == [8]


def test_threads_and_child_processes_are_included(record):
    trace, _ = record("""
        import multiprocessing, threading
        def work():
            cuda.memset_d32(1, 0, 1)
        if __name__ == "__main__":
            workers = [multiprocessing.get_context(way).Process(target=work) for way in ("fork", "spawn")]
            for worker in [*workers, threading.Thread(target=work, name="loader")]:
                worker.start()
                worker.join()
    """)
    assert trace.ops["pid"].n_unique() == trace.ops.height == 3
    assert trace.ops["call"].null_count() == 0
    assert "loader" in trace.threads["name"]
    assert (trace.devices.height, trace.info.incomplete) == (1, None)


def test_a_killed_program_leaves_what_was_flushed(record):
    trace, _ = record(
        f"""
        cuda.memset_d32(1, 0, 1)
        cuda.Context().detach()
        with {RECORDER}._lock:
            {RECORDER}.journal.flush()
            os.kill(os.getpid(), 9)
        """,
        status=-signal.SIGKILL,
    )
    assert trace.ops.height == 1
    assert "ended before" in trace.info.incomplete


def test_a_full_disk_stops_the_recording_and_not_the_program(record):
    trace, done = record("""
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))
        for _ in range(3000):
            cuda.memset_d32(1, 0, 1)
        print("done")
    """)
    assert done.stdout == "done\n"
    assert "recording stopped" in done.stderr
    assert 0 < trace.calls.height < 3000
    assert "disk" in trace.info.incomplete


def test_a_program_without_gpu_work_says_what_the_recorder_sees(record):
    trace, done = record("print([entry for entry in sys.path if 'startup' in entry])")
    assert done.stdout == "[]\n"
    assert "only PyCUDA" in trace.info.lacks[Lack.GPU_ACTIVITY]


@pytest.mark.parametrize("version", ["3.10", "3.12", "3.13"])
def test_other_pythons_need_no_packages(record, version):
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    python = next(pyenv.glob(f"versions/{version}.*/bin/python"), None) or shutil.which(f"python{version}")
    if python is None or subprocess.run([python, "-V"], capture_output=True).returncode:
        pytest.skip(f"needs Python {version}")
    trace, done = record("cuda.memcpy_htod(1, cuda.HostArray(8))\nprint('overlapcheck' in sys.modules)", python=python)
    assert trace.ops.filter(pl.col("kind") == "h2d").height == 1
    assert (done.stdout, done.stderr) == ("False\n", "")
