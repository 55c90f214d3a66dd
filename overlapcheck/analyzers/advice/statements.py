"""Reads one line of the user's Python, and rewrites it where a fix is local. In doubt, each function gives None."""

import ast
import re
from collections.abc import Iterator

from overlapcheck.analyzers.diagnosis import Location

_READS = {"item", "tolist", "cpu", "numpy", "get", "asnumpy", "float", "int", "bool", "print", "device_get"}
_SIZED_BY_DATA = {"nonzero", "argwhere", "flatnonzero", "unique", "masked_select", "repeat_interleave", "bincount"}
_TAKES_A_SIZE = r"empty|zeros|ones|full|arange|range|view|reshape|split|narrow|topk|resize_?"
_MAKES_AN_ARRAY = {"tensor", "as_tensor", "array", "asarray"}
_NAMES_THE_GPU = re.compile(r"(?i)cuda|dev|gpu|rank")


def parse(code: str) -> ast.stmt | None:
    """The line's statement. A line may open a block, or a call that the next lines close."""
    bare = without_comment(code)
    for ending in ("", " pass", ")"):
        try:
            body = ast.parse(bare + ending).body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            continue
        return body[0] if len(body) == 1 else None
    return None


def without_comment(code: str) -> str:
    return re.sub(r"""\s+#[^'"]*$""", "", code)


def following_lines(place: Location) -> str:
    """Those that the trace kept after the place's own line."""
    if not (place.excerpt and place.line and place.excerpt_line):
        return ""
    return "\n".join(map(without_comment, place.excerpt.splitlines()[place.line - place.excerpt_line + 1 :]))


def decides_a_branch(code: str) -> bool:
    return isinstance(parse(code), ast.If | ast.While | ast.Assert)


def makes_python_values(code: str) -> bool:
    """It keeps a whole array as Python numbers, which only the host has a use for."""
    statement = parse(code)
    return isinstance(statement, ast.Assign | ast.Return) and any(_called(c) == "tolist" for c in _calls(statement))


def indexes_by_mask(code: str) -> bool:
    """For a line that is known to read from the GPU: nothing but its indexing can be why."""
    statement = parse(code)
    if statement is None or decides_a_branch(code) or any(_called(call) in _READS for call in _calls(statement)):
        return False
    indices = (node.slice for node in ast.walk(statement) if isinstance(node, ast.Subscript))
    return any(not isinstance(index, ast.Slice | ast.Constant) for index in indices)


def sizes_a_tensor(place: Location) -> bool:
    """The line's result has a size that depends on data, or it reads a number that is then used as a size."""
    statement = parse(place.code or "")
    if statement is None:
        return False
    if any(_called(call) in _SIZED_BY_DATA for call in _calls(statement)):
        return True
    values = [r"[^,()\[\]]*(\([^()]*\)[^,()\[\]]*)*\.item\(\)"]
    if isinstance(statement, ast.Assign) and isinstance(target := statement.targets[0], ast.Name):
        values.append(rf"\b{target.id}\b")
    lines = f"{place.code}\n{following_lines(place)}"
    as_size = (rf"\b({_TAKES_A_SIZE})\(+([^()\n]*, *)?{value}|\[[^\]\n]*: *{value}" for value in values)
    return any(re.search(pattern, lines) for pattern in as_size)


def uploads_a_literal(code: str) -> bool:
    statement = parse(code)
    made = [call.args[0] for call in _calls(statement) if _called(call) in _MAKES_AN_ARRAY and call.args]
    return any(not any(isinstance(node, ast.Name) for node in ast.walk(value)) for value in made)


def with_non_blocking_uploads(code: str) -> str | None:
    def uploads(call: ast.Call) -> bool:
        target = [*call.args[:1], *(keyword.value for keyword in call.keywords if keyword.arg == "device")]
        to_gpu = _called(call) == "to" and any(_NAMES_THE_GPU.search(ast.unparse(each)) for each in target)
        return isinstance(call.func, ast.Attribute) and (_called(call) == "cuda" or to_gpu)

    return _with_keyword(code, [call for call in _calls(parse(code)) if uploads(call)], "non_blocking", "True")


def with_static_cache(code: str) -> str | None:
    calls = [call for call in _calls(parse(code)) if _called(call) == "generate"]
    return _with_keyword(code, calls, "cache_implementation", '"static"')


def with_value_kept_on_gpu(code: str) -> str | None:
    """Where the value only goes into a running total or a list."""
    match parse(code):
        case ast.AugAssign(value=value) | ast.Expr(ast.Call(func=ast.Attribute(attr="append"), args=[value])):
            terms = list(_terms(value))
        case _:
            return None
    reads = [term for term in terms if isinstance(term, ast.Call) and _called(term) == "item"]
    if len(reads) != sum(_called(call) in _READS for term in terms for call in _calls(term)):
        return None
    return _replaced(code, [(read, _text(code, read).removesuffix("item()") + "detach()") for read in reads])


def with_mask_applied_in_place(place: Location) -> str | None:
    """`x[mask].sum()` and `.mean()`, where the lines show that the mask has the shape of `x`."""
    code, changes = place.code or "", []
    for call in _calls(parse(code)):
        match call:
            case ast.Call(ast.Attribute(ast.Subscript(ast.Name(x), index), "sum" | "mean" as reduction), [], []):
                mask = _text(code, index)
                comparison = rf"{x} *([<>]=?|[!=]=) *[-\w.]+"
                assigned = re.search(rf"(?m)^\s*{re.escape(mask)} = {comparison}$", place.excerpt or "")
                if assigned or re.fullmatch(comparison, mask):
                    total, count = f"{x}.where({mask}, 0).sum()", f"{mask}.sum()" if assigned else f"({mask}).sum()"
                    changes.append((call, total if reduction == "sum" else f"({total} / {count})"))
    return _replaced(code, changes)


def _calls(node: ast.AST | None) -> list[ast.Call]:
    return [each for each in ast.walk(node) if isinstance(each, ast.Call)] if node else []


def _called(call: ast.Call) -> str:
    return call.func.attr if isinstance(call.func, ast.Attribute) else getattr(call.func, "id", "")


def _terms(value: ast.expr) -> Iterator[ast.expr]:
    if isinstance(value, ast.BinOp):
        yield from (*_terms(value.left), *_terms(value.right))
    else:
        yield value


def _text(code: str, node: ast.expr) -> str:
    return code.encode()[node.col_offset : node.end_col_offset].decode()


def _replaced(code: str, changes: list[tuple[ast.Call, str]]) -> str | None:
    """The calls must not lie within one another. Offsets count bytes."""
    line = code.encode()
    for node, text in sorted(changes, key=lambda change: -change[0].col_offset):
        line = line[: node.col_offset] + text.encode() + line[node.end_col_offset :]
    return line.decode() if changes else None


def _with_keyword(code: str, calls: list[ast.Call], name: str, value: str) -> str | None:
    line = code.encode()
    lacking = [call for call in calls if all(keyword.arg not in (name, None) for keyword in call.keywords)]
    for call in sorted(lacking, key=lambda call: -(call.end_col_offset or 0)):
        closing = (call.end_col_offset or 0) - 1
        head, goes_on = line[:closing].rstrip(), line[closing : closing + 1] != b")"
        if goes_on and not (call.keywords and head.endswith(b",")):  # a positional argument may still follow
            return None
        gap = "" if head.endswith(b"(") else " " if head.endswith(b",") else ", "
        line = head + f"{gap}{name}={value}{',' * goes_on}".encode() + line[closing:]
    return line.decode() if lacking else None
