"""Holds the public interface in place. `public_api.txt` only ever grows: programs are written against each line."""

import dataclasses
import inspect
import pkgutil
from enum import Enum
from importlib.util import find_spec

import folders
import pytest

import overlapcheck

TEXT = (folders.ROOT / "tests/public_api.txt").read_text()
PROMISED = [line.partition(" ") for line in TEXT.splitlines() if line and not line.startswith("#")]


def promised(kind):
    return [(name, rest.split()[1:]) for name, _, rest in PROMISED if rest.split()[0] == kind]


def test_the_package_exports_exactly_what_is_promised():
    [(_, names)] = promised("exports")
    assert sorted(overlapcheck.__all__) == sorted(names)
    assert all(getattr(overlapcheck, name) for name in names)


def test_modules_and_their_names_exist():
    assert [name for name, _ in promised("runs") if find_spec(name) is None] == []
    for owner, members in promised("has"):
        found = pkgutil.resolve_name(owner)
        fields = {field.name for field in dataclasses.fields(found)} if dataclasses.is_dataclass(found) else set()
        assert [name for name in members if name not in fields and not hasattr(found, name)] == [], owner


@pytest.mark.parametrize(("name", "written"), promised("takes"), ids=[name for name, _ in promised("takes")])
def test_a_call_that_worked_still_binds_alike(name, written):
    """`a` is required, `a=` is optional, and those after `*` go by keyword."""
    signature = inspect.signature(pkgutil.resolve_name(name))
    star = written.index("*") if "*" in written else len(written)
    by_position, by_keyword = ([word.rstrip("=") for word in part] for part in (written[:star], written[star + 1 :]))
    bound = signature.bind(*by_position, **{word: word for word in by_keyword})
    assert all(parameter == value for parameter, value in bound.arguments.items())
    signature.bind(**{word: word for word in written if word != "*" and not word.endswith("=")})


def test_enums_keep_their_values():
    for name, members in promised("values"):
        enum = pkgutil.resolve_name(name)
        assert issubclass(enum, Enum)
        assert set(members) <= {f"{member.name}={member.value.replace(' ', '~')}" for member in enum}, name
