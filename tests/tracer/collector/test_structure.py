"""The collector's layers, and the agreement between its records and their reader."""

import graphlib
import hashlib
import re
import subprocess

from folders import ROOT

from overlapcheck.tracer.cupti.spool import LAYOUTS, Record

COLLECTOR = ROOT / "overlapcheck" / "tracer" / "collector"
LAYERS = ["base", "stacks", "record", "races", "session"]  # each may use only those before it
IN_CHANGE = {"sure_from", "sure_to", "hull_from", "hull_to", "scattered", "partial"}


def includes():
    """What each module includes. A module is a .c file with its header."""
    graph = {}
    for path in COLLECTOR.rglob("*.[ch]"):
        module = str(path.relative_to(COLLECTOR).with_suffix(""))
        used = set(re.findall(r'#include "(.+)\.h"', path.read_text()))
        graph.setdefault(module, set()).update(used - {module})
    return graph


def test_a_folder_uses_only_those_below_it():
    def layer(module):
        return LAYERS.index(module.split("/")[0])

    assert [
        (user, used) for user, all_used in includes().items() for used in all_used if layer(used) > layer(user)
    ] == []


def test_no_modules_include_each_other():
    order = list(graphlib.TopologicalSorter(includes()).static_order())  # raises, and names the cycle
    assert order.index("base/records") < order.index("session")


def test_every_watcher_is_registered():
    sources = "".join(path.read_text() for path in COLLECTOR.rglob("*.c"))
    defined = re.findall(r"^const Watcher (\w+) =", sources, re.MULTILINE)
    assert sorted(defined) == sorted(re.findall(r"X\((\w+)\)", (COLLECTOR / "session.c").read_text()))


def test_python_reads_each_field_where_c_writes_it(compile_c, tmp_path):
    structures = dict(re.findall(r"X\((\w+), (\w+), \d+\)", (COLLECTOR / "base" / "records.h").read_text()))
    assert {Record[name] for name in structures} == set(LAYOUTS)
    lines, expected = [], []
    for name, structure in structures.items():
        for field, (dtype, offset) in LAYOUTS[Record[name]].fields.items():
            member = f"change.{field}" if name == "ARGUMENT" and field in IN_CHANGE else field
            value = f"(({structure} *)0)->{member}"
            is_float = f"_Generic({value}, float: 1, default: 0)"
            facts = f"RECORD_{name}, offsetof({structure}, {member}), sizeof {value}, {is_float}"
            lines.append(f'printf("{name}.{field} %d %zu %zu %d\\n", {facts});')
            expected.append(f"{name}.{field} {Record[name].value} {offset} {dtype.itemsize} {int(dtype.kind == 'f')}")
    headers = '#include <stddef.h>\n#include <stdio.h>\n#include "base/records.h"\n'
    (tmp_path / "layout.c").write_text(headers + "int main(void) {\n" + "\n".join(lines) + "\n}\n")
    compile_c(f"-I{COLLECTOR}", tmp_path / "layout.c", "-o", tmp_path / "layout")
    assert subprocess.check_output([tmp_path / "layout"], text=True).splitlines() == expected


def test_the_committed_device_code_was_built_from_these_sources():
    for line in (COLLECTOR / "races" / "patches.sha256").read_text().splitlines():
        digest, name = line.split()
        assert hashlib.sha256((COLLECTOR / "races" / name).read_bytes()).hexdigest() == digest, "run `make patches`"
