import csv
import gzip
import io
import re

import pytest
from importer_samples import API_CSV, GPU_CSV, GPU_TABLE, SQLITE, assert_same, assert_sound, written

from overlapcheck.errors import BadTraceError
from overlapcheck.trace.kinds import Lack
from overlapcheck.tracer.inputs import group_inputs
from overlapcheck.tracer.load import load_trace

TEXT = GPU_CSV.read_text()


def resaved(delimiter=",", cell=str, quoting=csv.QUOTE_MINIMAL):
    output = io.StringIO()
    csv.writer(output, delimiter=delimiter, quoting=quoting).writerows(
        map(cell, row) for row in csv.reader(io.StringIO(TEXT))
    )
    return output.getvalue()


def localized(decimal, grouping=""):
    def cell(text):
        if not re.fullmatch(r"[\d.]+", text):
            return text
        whole, point, fraction = text.partition(".")
        return f"{int(whole):,}".replace(",", grouping) + (decimal + fraction if point else "")

    return cell


@pytest.fixture(scope="module")
def clean():
    return load_trace(GPU_CSV)


def test_a_pair_agrees_with_sqlite():
    pair, export = load_trace([API_CSV, GPU_CSV]), load_trace(SQLITE)
    assert_sound(pair)
    assert_same(pair, export, ["calls"])
    assert pair.ops.drop("bytes").rows() == export.ops.drop("bytes").rows()
    assert (pair.ops["bytes"] - export.ops["bytes"]).abs().max() < 500  # megabytes to three places


def test_each_half_names_the_other(clean):
    assert "cuda_api_trace" in clean.info.lacks[Lack.API_CALLS]
    assert "cuda_gpu_trace" in load_trace(API_CSV).info.lacks[Lack.GPU_ACTIVITY]


def test_one_file_with_every_timeline(tmp_path):
    ranges = "Start (ns),End (ns),Duration (ns),Name,PID,TID,Lvl\n1291650147,1309477922,17827775,:step,1241,1241,0\n"
    chatter = "\nProcessing [report.sqlite] with [trace.py]... \n"
    trace = load_trace(written(tmp_path / "all.txt", chatter.join(["", TEXT, API_CSV.read_text(), ranges])))
    assert (trace.ops.height, trace.calls.height, trace.ranges["name"].to_list()) == (72, 137, ["step"])


VARIANTS = {
    "console table": GPU_TABLE.read_text(),
    "semicolons and decimal commas": resaved(";", localized(",")),
    "German thousands": resaved(";", localized(",", ".")),
    "French thousands": resaved(";", localized(",", "\N{NARROW NO-BREAK SPACE}")),
    "English thousands": resaved(",", localized(".", ",")),
    "quoted decimal commas": resaved(",", localized(","), csv.QUOTE_ALL),
    "byte order mark": TEXT.encode("utf-8-sig"),
    "UTF-16 with tabs": resaved("\t").encode("utf-16"),
    "UTF-16 without a mark": TEXT.encode("utf-16-be"),
    "carriage returns": TEXT.replace("\n", "\r"),
    "title rows": "sep=,\nMonday's run,,\n,,\n" + TEXT + ",,,\n\n",
    "upper case": TEXT.upper().replace("SMOOTH", "smooth"),
    "compressed": gzip.compress(TEXT.encode()),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_resaved_report_reads_the_same(clean, tmp_path, variant):
    assert_same(load_trace(written(tmp_path / "report", VARIANTS[variant])), clean)


AMBIGUITIES = {
    "scientific notation": TEXT.replace("1291769028", "1.29177E+09"),
    "which mark parts decimals": "Start (ns);Duration (ns);Bytes (MB);Strm;Name\n10;5;4,194;7;[CUDA memcpy HtoD]\n",
    "both points and commas": resaved(";").replace("53083.111", "53083,111"),
    "more cells than its header": TEXT.replace("67.109", "67,109"),
    "faster than any link": resaved(";", lambda cell: re.sub(r"^(\d+)\.(\d+)$", r"\1\2", cell)),
    "no known unit": TEXT.replace("Start (ns)", "Start"),
    "'#VALUE!' in its bytes column": TEXT.replace("67.109", "#VALUE!", 1),
    "cut short": TEXT[:950],
    "case was changed": API_CSV.read_text().upper(),
    "second cuda_gpu_trace": TEXT + TEXT,
}


@pytest.mark.parametrize("cause", AMBIGUITIES)
def test_an_ambiguity_is_named(tmp_path, cause):
    with pytest.raises(BadTraceError, match=cause):
        load_trace(written(tmp_path / "report.csv", AMBIGUITIES[cause]))


def test_seconds_keep_their_nanoseconds(tmp_path):
    text = "Start(sec),Duration(nsec),Bytes,Strm,Name\n86400.000000001,5,12,7,[CUDA memcpy DtoH]\n"
    ops = load_trace(written(tmp_path / "old.csv", text)).ops
    assert ops.select("start_ns", "bytes", "kind").rows() == [(86_400_000_000_001, 12, "d2h")]


def test_halves_of_different_captures_are_refused(tmp_path):
    other = written(tmp_path / "api.csv", "\n".join(API_CSV.read_text().splitlines()[:9]))
    with pytest.raises(BadTraceError, match="same capture"):
        load_trace([GPU_CSV, other])


def test_paths_are_sorted_into_traces(tmp_path):
    for rank in (10, 2):
        written(tmp_path / f"r{rank}_cuda_gpu_trace.csv", TEXT)
        written(tmp_path / f"r{rank}_cuda_api_trace.csv", API_CSV.read_text())
    written(tmp_path / "r3.nsys-rep", "NVIDIA Tegra Profiler Report")
    written(tmp_path / "r3.sqlite", SQLITE.read_bytes())
    for name in ("notes.txt", "report.html", ".hidden.json"):
        written(tmp_path / name, "x")
    written(tmp_path / "r3_cuda_gpu_trace.csv", TEXT)
    written(tmp_path / "result.json", '{"schema": 1}')
    assert [[path.name for path in group] for group in group_inputs([tmp_path])] == [
        ["r2_cuda_api_trace.csv", "r2_cuda_gpu_trace.csv"],
        ["r3.sqlite"],
        ["r10_cuda_api_trace.csv", "r10_cuda_gpu_trace.csv"],
    ]
    assert group_inputs([GPU_TABLE, API_CSV, SQLITE, SQLITE]) == [(GPU_TABLE, API_CSV), (SQLITE,)]
