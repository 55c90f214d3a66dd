import csv
import io
import json
import lzma
import sys
from pathlib import Path

import pytest
from counter_programs import DATA, PER_REQUEST, SECTORS, STRIDED, TRACE, blamed, profiled
from tracebuilder import Program

import overlapcheck
from overlapcheck.cli.main import main
from overlapcheck.errors import BadTraceError
from overlapcheck.trace.names import function_name
from overlapcheck.trace.octrace import read_octrace
from overlapcheck.tracer.importers.ncu_csv import read_launches
from overlapcheck.tracer.launch import nsight_compute, record
from overlapcheck.tracer.load import load_ncu


def text_of(name):
    return lzma.decompress((DATA / f"{name}.csv.xz").read_bytes()).decode()


@pytest.mark.parametrize("name", ["sections_raw", "sections_details"])
def test_the_sections_of_the_full_set(name):
    assert blamed(overlapcheck.analyze(TRACE, ncu=DATA / f"{name}.csv.xz"))[:2] == STRIDED[:2]


def saved_again(text, delimiter, number):
    rows = csv.reader(line for line in text.splitlines() if not line.startswith("=="))
    saved = io.StringIO()
    csv.writer(saved, delimiter=delimiter).writerows([map(number, row) for row in rows])
    return saved.getvalue()


@pytest.mark.parametrize(
    "change",
    [
        lambda text: ("loss, 0.3\n" + text + "==PROF== done\nbye\n").encode(),
        lambda text: saved_again(text, "\t", str).encode("utf-16"),
        lambda text: saved_again(
            text, ";", lambda cell: cell.translate(str.maketrans(",.", ".,")) if cell[:1].isdigit() else cell
        ).encode("utf-8-sig"),
    ],
    ids=["chatter", "tabs in UTF-16", "German"],
)
@pytest.mark.parametrize("name", ["metrics_raw", "metrics_details"])
def test_a_file_saved_another_way_reads_alike(tmp_path, name, change):
    (tmp_path / "ncu.csv").write_bytes(change(text_of(name)))
    assert load_ncu(tmp_path / "ncu.csv") == load_ncu(DATA / f"{name}.csv.xz")


@pytest.mark.parametrize("cell", ["1,048,576", "1.048.576,00", "1 048 576", "1048576.000000", "1,048576E+06"])
def test_counts_in_any_locale(cell):
    (launch,) = read_launches(f'ID,Kernel Name,{PER_REQUEST},{SECTORS}\n0,k,"4,25","{cell}"', Path("x"))
    assert launch.metrics == {PER_REQUEST: 4.25, SECTORS: 2**20}


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "not the CSV output"),
        (b"NVR\x00\x01", "ncu --import"),
        (b"==ERROR== ERR_NVGPUCTRPERM - The user does not have permission", "may not read the GPU's performance"),
        (b"ID,Kernel Name,Metric Name,Metric Value\n0,k,Duration,3", "no counters of global"),
        (f"ID,Kernel Name,{PER_REQUEST}\n0,k,many".encode(), "'many'"),
        (f"ID,Kernel Name,{PER_REQUEST}\n0,k,4,25".encode(), "damaged"),
        (f'ID,Kernel Name,{PER_REQUEST}\n0,"k'.encode(), "cut short"),
        (f"ID,Kernel Name,{PER_REQUEST}\n0,stranger,4".encode(), "such as stranger"),
    ],
)
def test_bad_files_say_why(tmp_path, content, said):
    (tmp_path / "ncu.csv").write_bytes(content)
    with pytest.raises(BadTraceError, match=said):
        overlapcheck.analyze(TRACE, ncu=tmp_path / "ncu.csv")


def test_the_csv_is_no_trace():
    with pytest.raises(BadTraceError, match="--ncu"):
        overlapcheck.analyze(DATA / "metrics_details.csv.xz")


@pytest.mark.parametrize(
    "name",
    [
        "k",
        "k(int)",
        "void a::(anonymous namespace)::k<float, b::{lambda(int)#1}>(int)",
        "void <unnamed>::k<(int)4>(T1)",
    ],
)
def test_function_names(name):
    assert function_name(name) == "k"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """`overlapcheck run`, with a recording in the place of the GPU, and an ncu that writes `log`."""

    def run(*options, log=None, trace=None):
        if log is not None:
            (tmp_path / "log").write_text(log)
            script = "import shutil, sys\nopen('arguments', 'w').write(' '.join(sys.argv))\n"
            script += "shutil.copy('log', sys.argv[sys.argv.index('--log-file') + 1])\n"
            (tmp_path / "ncu").write_text(f"#!{sys.executable}\n{script}")
            (tmp_path / "ncu").chmod(0o755)
        monkeypatch.setattr(record, "record_program", lambda *_: record.Recording(trace or read_octrace(TRACE), 0))
        with pytest.raises(SystemExit) as exit:
            main(["run", "--json", "out.json", *options, "program.py"])
        return exit.value.code or 0, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_HOME", raising=False)
    monkeypatch.setattr(nsight_compute, "_INSTALLS", ())
    (tmp_path / "program.py").touch()
    return run


def test_run_kernels_says_so_leaves_the_clocks_and_keeps_the_counters(run):
    status, _, err = run("--kernels", log=text_of("metrics_raw"))
    assert status == 0 and "running the program again" in err
    arguments = Path("arguments").read_text()
    assert "--clock-control none" in arguments and "scatter" in arguments and arguments.endswith("program.py")
    assert blamed(overlapcheck.analyze("program.octrace")) == STRIDED


def test_with_stop_ncu_ends_the_program_after_one_launch_of_each_kernel(run):
    assert run("--kernels", "--steps", "3", "--stop", log=text_of("metrics_raw"))[0] == 0
    arguments = Path("arguments").read_text()
    functions = arguments.partition("regex:")[2].split()[0].count("|") + 1
    assert "--kill yes" in arguments and functions <= int(arguments.partition("--launch-count")[2].split()[0]) < 20


def test_run_takes_a_file_too(run):
    assert run("--ncu", str(DATA / "metrics_raw.csv.xz"))[0] == 0
    assert "uncoalesced-access" in [found["rule"] for found in json.loads(Path("out.json").read_text())["findings"]]


def test_a_missing_ncu_is_refused_before_the_program_runs(run):
    status, _, err = run("--kernels")
    assert status == 2 and "ncu was not found" in err and not Path("program.octrace").exists()


def test_missing_permission_loses_neither_the_trace_nor_the_report(run):
    status, out, err = run("--kernels", log="==ERROR== ERR_NVGPUCTRPERM - The user does not have permission")
    assert status == 2 and "NVreg_RestrictProfilingToAdminUsers" in err
    assert "Healthy" in out and Path("program.octrace").is_file()


def test_the_program_is_not_run_again_unless_compute_is_the_limit(run):
    program = Program()
    for _ in program.steps():
        program.upload(9, 2), program.kernel(1)
    status, out, _ = run("--kernels", log="", trace=program.trace())
    assert status == 0 and "was not run" in out and not Path("arguments").exists()


def test_a_template_is_matched_through_its_spelling_and_by_its_values():
    ran = "void at::native::k<128ul, true, at::native::Add<float> >(int)"
    assert profiled({PER_REQUEST: 32}, name="void native::k<(unsigned long)128, (bool)1, Add<float>>(T3)", ran=ran)
    with pytest.raises(BadTraceError, match="None of the kernels"):
        profiled({PER_REQUEST: 32}, name="void k<64, 1, Add<float>>(T3)", ran=ran)
