"""Kernels with counters. The CSVs are Nsight Compute 2025.3's, for `policies.cu accesses` on an H100."""

import folders
from tracebuilder import Program

from overlapcheck.analyzers.diagnose import diagnose
from overlapcheck.tracer.importers.ncu import with_counters
from overlapcheck.tracer.importers.ncu_csv import METRICS, ProfiledLaunch

DATA = folders.DATA / "kernels"
TRACE = DATA / "accesses.octrace"
STRIDED = ["gather<float, 16>", "gather<float, 2>", "scatter<8>"]
PER_REQUEST, PER_SECTOR, SECTORS = METRICS[:3]


def notes(diagnosis):
    return [found for found in diagnosis.findings if found.rule == "uncoalesced-access"]


def blamed(diagnosis):
    return sorted(found.location.code.removeprefix("demo::").partition("<<<")[0] for found in notes(diagnosis))


def profiled(metrics, upload_ms=1, kernel_ms=5, name="work", ran="work"):
    program = Program()
    for _ in program.steps():
        program.upload(upload_ms, 2), program.kernel(kernel_ms, name=ran), program.kernel(5, name="other")
    return notes(diagnose(with_counters(program.trace(), [ProfiledLaunch(name, None, None, metrics)], "ncu.csv")))
