"""The CSVs are Nsight Compute 2025.3's, for `programs/kernels/policies.cu accesses` on an H100."""

import csv
import io
import json
import lzma
import sys
from pathlib import Path

import folders
import pytest
from tracebuilder import Program

import overlapcheck
from overlapcheck.analyzers.diagnose import diagnose
from overlapcheck.cli.main import main
from overlapcheck.errors import BadTraceError
from overlapcheck.trace.names import function_name
from overlapcheck.trace.octrace import read_octrace
from overlapcheck.tracer.importers.ncu import with_counters
from overlapcheck.tracer.importers.ncu_csv import METRICS, ProfiledLaunch, read_launches
from overlapcheck.tracer.launch import nsight_compute, record
from overlapcheck.tracer.load import load_ncu

DATA = folders.DATA / "kernels"
TRACE = DATA / "accesses.octrace"
STRIDED = ["gather<float, 16>", "gather<float, 2>", "scatter<8>"]
PER_REQUEST, PER_SECTOR, SECTORS = METRICS[:3]


def text_of(name):
    return lzma.decompress((DATA / f"{name}.csv.xz").read_bytes()).decode()


def notes(diagnosis):
    return [found for found in diagnosis.findings if found.rule == "uncoalesced-access"]


def blamed(diagnosis):
    return sorted(found.location.code.removeprefix("demo::").partition("<<<")[0] for found in notes(diagnosis))


@pytest.mark.parametrize("name", ["metrics_raw", "metrics_details", "metrics_summary"])
def test_strides_fire_but_wide_and_broadcast_loads_do_not(name):
    result = overlapcheck.analyze(TRACE, ncu=DATA / f"{name}.csv.xz")
    assert blamed(result) == STRIDED
    assert {(found.severity, found.saving_ms) for found in notes(result)} == {("note", None)}
    assert "stores touch 32 sectors a request where their width needs 4" in notes(result)[0].message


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


def profiled(metrics, upload_ms=1, kernel_ms=5, name="work", ran="work"):
    program = Program()
    for _ in program.steps():
        program.upload(upload_ms, 2), program.kernel(kernel_ms, name=ran), program.kernel(5, name="other")
    return notes(diagnose(with_counters(program.trace(), [ProfiledLaunch(name, None, None, metrics)], "ncu.csv")))


def test_only_where_compute_is_the_limit_and_the_kernel_matters():
    strided = {PER_REQUEST: 32, PER_SECTOR: 4}
    assert profiled(strided)
    assert not profiled(strided, upload_ms=30)
    assert not profiled(strided, kernel_ms=0.05)


def test_a_misaligned_load_and_a_rare_strided_store_are_left_alone():
    assert not profiled({PER_REQUEST: 5, PER_SECTOR: 25.6})
    assert not profiled(dict(zip(METRICS, [4, 32, 1e6, 32, 4, 1e4], strict=True)))


def test_without_the_width_only_what_no_width_explains_fires():
    assert not profiled({PER_REQUEST: 16})
    assert [found.confidence for found in profiled({PER_REQUEST: 32})] == ["likely"]


def test_a_template_is_matched_through_its_spelling_and_by_its_values():
    ran = "void at::native::k<128ul, true, at::native::Add<float> >(int)"
    assert profiled({PER_REQUEST: 32}, name="void native::k<(unsigned long)128, (bool)1, Add<float>>(T3)", ran=ran)
    with pytest.raises(BadTraceError, match="None of the kernels"):
        profiled({PER_REQUEST: 32}, name="void k<64, 1, Add<float>>(T3)", ran=ran)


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
