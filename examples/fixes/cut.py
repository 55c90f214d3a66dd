"""Cuts the examples that overlapcheck prints out of the programs here. Run it after changing one.

An example is the lines from `# example: NAME...` to `# end` (`//` in C++). Several stretches with one name are joined,
and one stretch can serve several names. A program's name begins with its library: `cupy_copies.py`.
"""

import re
import textwrap
from pathlib import Path

HERE = Path(__file__).resolve().parent
CUT = HERE.parents[1] / "overlapcheck" / "analyzers" / "proposals" / "examples.toml"
STRETCH = re.compile(r"(?ms)^ *(?:#|//) example: ([^\n]+)\n(.*?)^ *(?:#|//) end$")


def programs():
    """The files with cases, as opposed to those that run them or that they share."""
    files = sorted([*HERE.glob("*.py"), *HERE.glob("*.cu")])
    return [file for file in files if re.search(r"(?m)^(@case\(|CASE\()", file.read_text())]


def cut():
    stretches = {}
    for program in programs():
        for names, lines in STRETCH.findall(program.read_text()):
            code = re.sub(r"\n{2,}", "\n", textwrap.dedent(lines)).strip("\n")
            for name in names.split():
                stretches.setdefault((name, program.name.partition("_")[0], program.name), []).append(code)
    text = "# Written by examples/fixes/cut.py. Change the programs there, not this file.\n"
    for (name, library, program), parts in sorted(stretches.items()):
        code = "\n".join(parts)
        text += f"\n[{name}.{library}]\nprogram = \"{program}\"\ncode = '''\n{code}'''\n"
    return text


if __name__ == "__main__":
    CUT.write_text(cut())
