"""Reads from a Python file where each upload's data comes from.

A solver that computes its next upload from a download, and a loop that refills one staging buffer, make the same calls
on the same addresses. Only the source tells them apart. This is a backward slice by variable name, within one file and
within the loop around the upload. Where it sees nothing definite, it says nothing.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from overlapcheck.trace.kinds import UploadSource

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_LOOPS = (ast.For, ast.While)
_UPLOADS_ARGUMENT = re.compile(
    r"set|set_async|to_gpu\w*|to_device|asarray|array|tensor|as_tensor|device_put|In|InOut|copy_"
)
_RETURNS_DOWNLOAD = re.compile(r"get|get_async|asnumpy|from_device\w*|device_get|cpu|item|tolist|numpy|float|int|bool")
_WRITES_ARGUMENT = re.compile(r"memcpy_dtoh\w*|Out|InOut|copyto|readinto")
_OVERWRITES_RECEIVER = re.compile(r"copy_|fill_?|zero_|normal_|uniform_|random_")
_CHANGES_RECEIVER = re.compile(r"append|extend|put|update|[a-z]\w*_")
_LARGEST_FILE = 400_000


@dataclass(frozen=True)
class _Write:
    node: ast.AST
    name: str
    values: tuple[ast.expr, ...]
    whole: bool
    """Nothing of the old content is left."""
    download: bool = False
    """A copy from the GPU lands in the variable's own memory."""


def upload_sources(text: str, cuda_lines: Collection[int]) -> dict[int, UploadSource]:
    """For those of the lines that made CUDA calls and upload something, where the data comes from."""
    try:
        program = _Program(ast.parse(text if len(text) < _LARGEST_FILE else ""), cuda_lines)
        return {line: source for line, source in program.uploads() if line in cuda_lines}
    except (SyntaxError, ValueError, RecursionError):
        return {}


class _Program:
    def __init__(self, tree: ast.Module, cuda_lines: Collection[int]) -> None:
        self.cuda_lines = cuda_lines
        self.parent = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
        self.calls = [node for node in self.parent if isinstance(node, ast.Call)]
        self.functions = {node.name: node for node in self.parent if isinstance(node, _FUNCTIONS)}
        self.writes: dict[str, list[_Write]] = defaultdict(list)
        for node in self.parent:
            for write in self._writes_in(node):
                self.writes[write.name].append(write)

    def uploads(self) -> Iterator[tuple[int, UploadSource]]:
        for call in self.calls:
            data = _uploaded(call)
            if data is None or not self._made_cuda_call(call):
                continue
            if self._downloaded(data, call, set(), computed=_variable(data) is None):
                source = UploadSource.DOWNLOAD
            elif refill := self._refill(_variable(data), call):
                source = (
                    UploadSource.ITEM
                    if _aliases(refill, refill.values[0] if refill.values else data)
                    else UploadSource.REFILL
                )
            else:
                continue
            yield from ((line, source) for line in range(call.lineno, (call.end_lineno or 0) + 1))

    def _made_cuda_call(self, call: ast.Call) -> bool:
        return any(line in self.cuda_lines for line in range(call.lineno, (call.end_lineno or 0) + 1))

    def _around(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parent:
            node = self.parent[node]
            yield node

    def _scope(self, node: ast.AST) -> ast.AST | None:
        return next((outer for outer in self._around(node) if isinstance(outer, _FUNCTIONS)), None)

    def _loop(self, node: ast.AST) -> ast.AST | None:
        """The innermost loop around `node` in its own function."""
        outer = next((outer for outer in self._around(node) if isinstance(outer, _LOOPS + _FUNCTIONS)), None)
        return outer if isinstance(outer, _LOOPS) else None

    def _writes_in(self, node: ast.AST) -> Iterator[_Write]:
        if isinstance(node, ast.Assign):
            for target in node.targets:
                yield from _bindings(node, target, node.value)
        elif isinstance(node, ast.AnnAssign | ast.NamedExpr) and node.value:
            yield from _bindings(node, node.target, node.value)
        elif isinstance(node, ast.For):
            yield from _bindings(node.target, node.target, node.iter)
        elif isinstance(node, ast.AugAssign) and (name := _variable(node.target)):
            yield _Write(node, name, (node.value,), whole=False)
        elif isinstance(node, ast.Call):
            yield from self._writes_by_call(node)

    def _writes_by_call(self, call: ast.Call) -> Iterator[_Write]:
        called, receiver = _called(call), call.func.value if isinstance(call.func, ast.Attribute) else None
        outputs = [keyword.value for keyword in call.keywords if keyword.arg in ("out", "ary")]
        if _WRITES_ARGUMENT.fullmatch(called):
            outputs += call.args[:1]
        elif called == "get_async":
            outputs += call.args[1:2]
        elif receiver is not None and _CHANGES_RECEIVER.fullmatch(called):
            outputs.append(receiver)
        inputs = (*call.args, *(keyword.value for keyword in call.keywords), *filter(None, [receiver]))
        for output in outputs:
            if name := _variable(output):
                whole = output is not receiver or bool(_OVERWRITES_RECEIVER.fullmatch(called))
                download = self._made_cuda_call(call) and called not in ("append", "extend", "put", "copyto")
                yield _Write(call, name, tuple(v for v in inputs if v is not output), whole, download)

    def _refill(self, name: str | None, use: ast.AST) -> _Write | None:
        """The write that always replaces the variable's content before `use`, in the same pass of its loop."""
        region, around = self._loop(use) or self._scope(use), set(self._around(use))
        candidates = []
        for write in self.writes.get(name or "", []):
            statement = next(n for n in (write.node, *self._around(write.node)) if isinstance(n, ast.stmt))
            block = statement if isinstance(statement, ast.For) else self.parent[statement]
            earlier = _position(write.node) < _position(use) and write.node not in around
            if write.whole and not write.download and earlier and block in around:
                candidates += [write] if region is not None and region in self._around(write.node) else []
        return max(candidates, key=lambda write: _position(write.node), default=None)

    def _downloaded(self, value: ast.AST, use: ast.AST, seen: set[tuple[str, ast.AST]], computed: bool) -> bool:
        """Whether `value`, read at `use`, depends on a download. A buffer that is only downloaded into and uploaded
        again does not count unless the host `computed` with it: addresses tell that more exactly."""
        for node in ast.walk(value):
            if isinstance(node, ast.Call):
                if _RETURNS_DOWNLOAD.fullmatch(_called(node)) and self._made_cuda_call(node) and node is not use:
                    return True
                function = self.functions.get(_called(node))
                returns = [n for n in ast.walk(function) if isinstance(n, ast.Return | ast.Yield)] if function else []
                if any(self._first_visit("", n, seen) and self._downloaded(n, n, seen, True) for n in returns):
                    return True
            name = _variable(node) if isinstance(node, ast.Name | ast.Attribute) else None
            if name and self._first_visit(name, use, seen) and self._holds_download(name, use, seen, computed):
                return True
        return False

    @staticmethod
    def _first_visit(name: str, use: ast.AST, seen: set[tuple[str, ast.AST]]) -> bool:
        fresh = (name, use) not in seen
        seen.add((name, use))
        return fresh

    def _holds_download(self, name: str, use: ast.AST, seen: set[tuple[str, ast.AST]], computed: bool) -> bool:
        refill, scope = self._refill(name, use), self._scope(use)
        for write in self._reaching(name, use, refill):
            if write.download:
                if computed:
                    return True
            elif any(self._downloaded(v, write.node, seen, computed or not _aliases(write, v)) for v in write.values):
                return True
        if refill is not None or self._loop(use) is not None or not isinstance(scope, _FUNCTIONS):
            return False
        return any(self._downloaded(given, call, seen, computed) for call, given in self._arguments(scope, name))

    def _reaching(self, name: str, use: ast.AST, refill: _Write | None) -> Iterator[_Write]:
        """The writes that can reach `use` and that change from one pass of its loop to the next."""
        scope, loop = self._scope(use), self._loop(use)
        local = "." not in name and scope is not None and self._is_local(name, scope)
        for write in self.writes.get(name, []):
            here = self._scope(write.node) is scope
            if refill is not None:
                reaches = here and _position(refill.node) <= _position(write.node) < _position(use)
            elif here:
                reaches = loop is None or loop in self._around(write.node)
            else:
                other = self._scope(write.node)
                reaches = not local and other is not None and ("." in name or not self._is_local(name, other))
            if reaches:
                yield write
        for call in self.calls if refill is None else ():  # a function can fill the buffer that it is given
            function = self.functions.get(_called(call))
            if function and self._scope(call) is scope and (loop is None or loop in self._around(call)):
                for parameter, given in _pass(function, call):
                    if _variable(given) == name:
                        yield from (w for w in self.writes.get(parameter, []) if self._scope(w.node) is function)

    def _is_local(self, name: str, scope: ast.AST) -> bool:
        nodes = list(ast.walk(scope))
        if any(isinstance(node, ast.Global | ast.Nonlocal) and name in node.names for node in nodes):
            return False
        bound = (n for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))
        return any(n.id == name for n in bound) or any(isinstance(n, ast.arg) and n.arg == name for n in nodes)

    def _arguments(
        self, function: ast.FunctionDef | ast.AsyncFunctionDef, name: str
    ) -> Iterator[tuple[ast.Call, ast.expr]]:
        for call in self.calls:
            if _called(call) == function.name:
                yield from ((call, given) for parameter, given in _pass(function, call) if parameter == name)


def _position(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "lineno", 0), getattr(node, "col_offset", 0)


def _called(call: ast.Call) -> str:
    return call.func.attr if isinstance(call.func, ast.Attribute) else getattr(call.func, "id", "")


def _variable(node: ast.AST) -> str | None:
    """The variable whose memory an expression stands for: `x` in `x[i]`, `self.x` in `self.x[i]`."""
    while isinstance(node, ast.Subscript | ast.Starred):
        node = node.value
    if isinstance(node, ast.Call) and _called(node) in ("numpy", "view", "reshape", "ravel"):
        return _variable(node.func.value) if isinstance(node.func, ast.Attribute) else None
    if isinstance(node, ast.Attribute):
        return f"self.{node.attr}" if getattr(node.value, "id", "") == "self" else _variable(node.value)
    return node.id if isinstance(node, ast.Name) and node.id != "self" else None


def _aliases(write: _Write, value: ast.expr) -> bool:
    """`x = xs[i]` and `for x in xs` only name existing memory."""
    binds = isinstance(write.node, ast.Name | ast.Tuple | ast.List) or (
        isinstance(write.node, ast.Assign) and not isinstance(write.node.targets[0], ast.Subscript)
    )
    return binds and _variable(value) is not None


def _uploaded(call: ast.Call) -> ast.expr | None:
    called = _called(call)
    if called.startswith("memcpy_htod"):
        return call.args[1] if len(call.args) > 1 else None
    if called in ("cuda", "to") and isinstance(call.func, ast.Attribute):
        return call.func.value
    return call.args[0] if call.args and _UPLOADS_ARGUMENT.fullmatch(called) else None


def _bindings(node: ast.AST, target: ast.expr, value: ast.expr) -> Iterator[_Write]:
    if isinstance(target, ast.Tuple | ast.List):
        parts: list[ast.expr] = []
        if isinstance(value, ast.Tuple):
            parts = value.elts
        elif isinstance(value, ast.Call) and _called(value) in ("zip", "enumerate"):
            parts = value.args if _called(value) == "zip" else [ast.Constant(0), *value.args[:1]]
        for number, element in enumerate(target.elts):
            yield from _bindings(node, element, parts[number] if len(parts) == len(target.elts) else value)
    elif name := _variable(target):
        whole = not isinstance(target, ast.Subscript) or isinstance(target.slice, ast.Slice)
        whole |= isinstance(target, ast.Subscript) and getattr(target.slice, "value", None) is Ellipsis
        yield _Write(node, name, (value,), whole)


def _pass(function: ast.FunctionDef | ast.AsyncFunctionDef, call: ast.Call) -> Iterator[tuple[str, ast.expr]]:
    """Each parameter with the argument that this call gives it."""
    parameters = [parameter.arg for parameter in function.args.args if parameter.arg != "self"]
    yield from zip(parameters, call.args, strict=False)
    yield from ((keyword.arg, keyword.value) for keyword in call.keywords if keyword.arg)
