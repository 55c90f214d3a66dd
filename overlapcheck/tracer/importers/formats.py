"""Tells formats apart by their first bytes, and says what a file is when it is none of them."""

import codecs
import re
import zipfile
from enum import Enum, auto

from overlapcheck.errors import BadTraceError
from overlapcheck.tracer.importers.nsys.sheets import decode_text, timelines_in
from overlapcheck.tracer.importers.source import HEAD_BYTES, Source


class Format(Enum):
    OCTRACE = auto()
    NSYS_REPORT = auto()
    NSYS_SQLITE = auto()
    NSYS_JSON = auto()
    NSYS_PARQUET = auto()  # a folder
    NSYS_STREAM = auto()  # a .qdstrm file, which nsys has yet to turn into a report
    NSYS_STATS = auto()
    PYTORCH = auto()
    ARCHIVE = auto()


_SIGNATURES = {
    Format.OCTRACE: rb"(?s)PK\x03.{23}\x0d\x00..manifest\.json",
    Format.ARCHIVE: rb"(?s)PK[\x03\x05]|.{257}ustar(\x00|  )",
    Format.NSYS_STREAM: rb"(U3w\[END\])?NVIDIA Nsight Systems Stream",
    Format.NSYS_REPORT: rb"NVIDIA Tegra Profiler Report",
    Format.NSYS_SQLITE: rb"SQLite format 3\x00",
    Format.NSYS_JSON: (
        rb'\s*\{ ?(("files": ?\[\], ?)?"data": ?\[["\]]|"Type": ?\d|"type": ?"(String|Stream|ThreadName)"'
        rb'|[^\n{}]{0,4000}"table": ?"(StringIds|ThreadNames|[A-Z_]{8,})")'
    ),
    Format.PYTORCH: rb'\s*(\{\s*["}]|\[\s*[\[\]{"]|\[[\d\s.]+[,\]])',
}
_EXPORT = "Pass the report itself, or the result of `nsys export --type sqlite`."
_TIMELINES = "Write the timelines with `nsys stats --report cuda_gpu_trace,cuda_api_trace --format csv`."
_OTHER_BINARIES = {
    b"PAR1": "is a single Parquet file. Pass the whole folder that `nsys export --type parquetdir` wrote.",
    b"\x89HDF": f"is an HDF5 file, which overlapcheck does not read. {_EXPORT}",
    b"ARROW1": f"is an Arrow file, which overlapcheck does not read. {_EXPORT}",
    b"NVR\x00": "is an Nsight Compute report, which has no timeline. Record with `nsys profile` or `overlapcheck run`.",
}
_OTHER_TEXTS = {
    r"\Aversion https://git-lfs": "is a Git LFS pointer, not the trace itself. Fetch the trace with `git lfs pull`.",
    r'(?i)==\d+== (NVPROF|Profiling)|"?Registers Per Thread"?[,;]"?Static SMem': (
        "was written by nvprof, whose traces overlapcheck does not read. "
        "Record with `nsys profile` or `overlapcheck run`."
    ),
    r"(?i)\btime ?\(%\)|\btotal time ?\(|\btotal ?\([kmg]?i?b\)": (
        f"is an nsys summary report, which has no timeline. {_TIMELINES}"
    ),
    r"(?im)^(?=.{0,2000}$).*\bcorr[ _]?id\b": (
        f"lacks a column that a timeline needs: Start, Duration, Name, and Strm or Tid. {_TIMELINES}"
    ),
    r'(?i)\bKernel Name"?[,;\t]|==PROF==': (
        "was written by Nsight Compute, which has no timeline. Pass it with --ncu, beside a trace of the same program."
    ),
    r"SKIPPED: ": (
        "holds only a notice that nsys found no data for the report. Record with `nsys profile --trace=cuda,nvtx`."
    ),
    r"(?i)\A\s*<(!doctype html|html)": "is a web page, not a trace. Download the raw file, or pass the recording.",
    r"\A\s*(```json|//.*\n\s*\{)": "has text before its JSON. Remove that, or pass the file as it was exported.",
    r'\A\s*\{\s*"': "is JSON in UTF-16 or UTF-32, as a shell redirection can write it. Save it as UTF-8.",
}
_UNKNOWN = (
    "is not a trace that overlapcheck reads. "
    "Pass an .octrace file, an nsys report or export, or a PyTorch profiler trace."
)
_PROFILE_MARKS = re.compile(rb'"(traceEvents|deviceProperties|distributedInfo|baseTimeNanoseconds|ph)"\s*:')
ROCPROF, XPLANE = "written by rocprof", "an XPlane profile"
_OTHER_PROFILERS = {
    # rocprofv3's JSON and CSV, then the first rocprof's CSV and JSON
    ROCPROF: (
        rb'\s*\{\s*"rocprofiler-sdk-tool"'
        rb'|[^\n]{0,2000}\b(Start_Timestamp"?,"?End_Timestamp|BeginNs"?,"?EndNs)\b'
        rb'|(?s:\s*\{\s*"traceEvents".{0,8000}"(BeginNs"\s*:|CPU (HIP|HSA) API"))'
    ),
    # A protocol buffer: a plane's length, its number, and then its name.
    XPLANE: rb"(?s)\x0a[\x80-\xff]{0,5}[\x00-\x7f](\x08.{1,10}?)?\x12.(/host:|/device:|Task Environment)",
}
INSTEAD = {
    ROCPROF: (
        "was written by rocprof, whose traces overlapcheck does not read. "
        "On an AMD GPU, record with the PyTorch profiler and pass the result of `export_chrome_trace`."
    ),
    XPLANE: (
        "is an XPlane profile from JAX or TensorFlow, which overlapcheck does not read. "
        "Record the program with `overlapcheck run` or `nsys profile`."
    ),
}
_UNFINISHED = (
    "is an unfinished nsys capture (.qdstrm). Convert it with `nsys import` of the same version, and pass the report."
)


def recognize(source: Source) -> Format | None:
    head = source.head.removeprefix(codecs.BOM_UTF8)
    found = next((form for form, signature in _SIGNATURES.items() if re.match(signature, head)), None)
    if found is Format.ARCHIVE and _is_repacked_recording(source):
        return Format.OCTRACE
    if found is None and timelines_in(decode_text(source.head)):
        return Format.NSYS_STATS
    return found


def _is_repacked_recording(source: Source) -> bool:
    """overlapcheck writes the manifest first, and another zip tool may not."""
    if not source.head.startswith(b"PK"):
        return False
    try:
        with source.plain_file() as file, zipfile.ZipFile(file) as archive:
            names = archive.namelist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return False
    return "manifest.json" in names and all(name.endswith((".parquet", "manifest.json", "/")) for name in names)


def unreadable_format(source: Source) -> str | None:
    """A key of `INSTEAD`, for the trace of a profiler that has no importer."""
    head = source.head.removeprefix(codecs.BOM_UTF8)
    if ".xplane.pb" in source.path.name:
        return XPLANE
    return next((name for name, signature in _OTHER_PROFILERS.items() if re.match(signature, head)), None)


def is_foreign(source: Source, form: Format) -> bool:
    """True for JSON or a database that plainly holds something else, such as settings."""
    if form is Format.NSYS_SQLITE and not source.compressed:
        from overlapcheck.tracer.importers.nsys.sqlite import holds_other_tables

        return holds_other_tables(source.stored)
    is_whole = len(source.head) == HEAD_BYTES or source.head.rstrip().endswith((b"}", b"]"))
    return form is Format.PYTORCH and is_whole and not _PROFILE_MARKS.search(source.head)


def identify(source: Source) -> Format:
    """The format of a file that can be read. For any other, the error says what it is."""
    if other := unreadable_format(source):
        raise BadTraceError(f"{source.path} {INSTEAD[other]}")
    found = recognize(source)
    if found is Format.NSYS_STREAM or (found is None and source.head and ".qdstrm" in source.path.suffixes):
        raise BadTraceError(f"{source.path} {_UNFINISHED}")
    if found is not None:
        return found
    head = source.head.removeprefix(codecs.BOM_UTF8)
    text = decode_text(source.head)
    if not text.strip():
        raise BadTraceError(f"{source.path} is empty. Check that the profiler finished, and copy or export it again.")
    reasons = [reason for magic, reason in _OTHER_BINARIES.items() if head.startswith(magic)]
    reasons += [reason for pattern, reason in _OTHER_TEXTS.items() if re.search(pattern, text)]
    if source.path.suffix in (".py", ".sh") or head.startswith((b"#!", b"\x7fELF")):
        reasons = ["is a program, not a trace. Record it with `overlapcheck run`."]
    raise BadTraceError(f"{source.path} {reasons[0] if reasons else _UNKNOWN}")
