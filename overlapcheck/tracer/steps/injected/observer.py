"""Finds the places where a step may end, and reports each time the program passes one.

Nothing here runs for a launch. The collector asks for a look at the stack when a launch comes from a place that it has
not seen, which stops happening after the first steps.
"""

import atexit
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import CodeType, FrameType
from typing import Any, Protocol

from . import places
from .choice import ASKED, LOOP, OPTIMIZER, PART_OF_STEP_AFTER_STEPS, TOKEN, Choice, Marker
from .loops import Loop, first_stretch_of_line, loops_of
from .probes import make_probes, stack_of

MOST_MARKERS = 256
"""The size of the collector's table."""
MOST_OPTIMIZERS = 8
"""A program that steps in the backward pass has one for each parameter, and the first does as well as any."""
SHORTEST_PASS_S = 30e-6
"""A boundary costs about 2 µs, so a faster loop is left alone unless its passes have to be counted."""
PASSES_TO_TIME = 200

WANTED_NO_MORE, NEEDED_FOR_COUNTING = 0, 2


class Recorder(Protocol):
    launches: Callable[[], int]
    """A number that has changed if the process has launched anything since it was last read."""
    boundary: Callable[[int, bool, bool], int]
    """Takes a marker's number, whether it is the step, and `begins_step`. Returns how much more are wanted."""
    boundaries_missed: Callable[[], None]

    def describe(self, marker: int, description: Mapping[str, object]) -> None: ...


class _Function:
    def __init__(self, code: CodeType) -> None:
        self.code = code  # which keeps its id from being used again
        self.is_below_a_step, self.can_hold_the_loop = places.is_below_a_step(code), places.can_hold_the_loop(code)
        self.loops = loops_of(code) if self.can_hold_the_loop else []


class Observer:
    def __init__(self, recorder: Recorder, step_at: str | None) -> None:
        self._recorder, self._choice = recorder, Choice()
        self._probes = make_probes(recorder.boundaries_missed)
        self._markers = 0
        self._functions: dict[int, _Function] = {}
        self._loops: dict[tuple[int, int], Marker] = {}
        self._never_rivals: set[Marker] = set()
        self._only_make_data: set[Marker] = set()
        self._optimizers: dict[int, Marker] = {}
        self._optimizer_hook: Any = None
        self._closed = False
        self._step_at = step_at
        atexit.register(self.close)  # Python takes this module apart before it has run every destructor
        os.register_at_fork(after_in_child=self.close)
        if step_at:
            self._asked = self._new_marker(ASKED, {"name": step_at}, begins_step=True, launches=-1)
            self._find_asked(stack_of(sys._getframe()))
            self._probes.search(self._probe_if_asked)

    def look(self, at_new_launch: bool) -> None:
        """Runs on the main thread, between two of the program's instructions."""
        if self._closed:
            return
        try:
            self._probes.repair()
            if at_new_launch and self._step_at:
                self._find_asked(stack_of(sys._getframe(1)))
            elif at_new_launch:
                self._hook_optimizers()
                self._find_loops(stack_of(sys._getframe().f_back))
        except Exception as problem:
            self.close()
            print(f"overlapcheck: steps are no longer seen ({problem!r}). The program goes on.", file=sys.stderr)

    def close(self) -> None:
        """The optimizers' hook stays: PyTorch may be walking the dictionary that holds it."""
        if not self._closed:
            self._closed = True
            self._probes.close()

    def _new_marker(self, kind: str, description: Mapping[str, object], **traits: Any) -> Marker:
        self._markers += 1
        self._recorder.describe(self._markers, {"kind": kind, **description})
        return Marker(self._markers, kind, **traits)

    def _passed(self, marker: Marker, forget: Callable[[], None] | None = None) -> None:
        launches = self._recorder.launches()
        if launches == marker.launches or self._closed:  # a pass that only polls or skips is part of the next
            return
        marker.launches = launches
        is_step = self._choice.passed(marker, time.monotonic())
        wanted = self._recorder.boundary(marker.number, is_step, marker.begins_step)
        if wanted == WANTED_NO_MORE:
            self.close()
        elif forget and (marker.steps_in_a_row >= PART_OF_STEP_AFTER_STEPS or _is_too_fast(marker, wanted)):
            forget()

    # The program's own loops

    def _find_loops(self, stack: Sequence[FrameType]) -> None:
        around: list[Marker] = []
        launching: FrameType | None = None
        for depth, frame in enumerate(stack):
            function = self._function(frame.f_code)
            if function.is_below_a_step:
                launching = None
                break
            launching = frame if function.can_hold_the_loop else launching
            for loop in function.loops:
                if loop.first <= frame.f_lasti <= loop.last and (
                    found := self._watch(loop, stack[: depth + 1], around)
                ):
                    around.append(found)
        if launching is None or not places.makes_data(launching.f_code, launching.f_lineno or 0):
            for marker in self._only_make_data.intersection(around):
                self._only_make_data.remove(marker)
                marker.doubtful = False

    def _function(self, code: CodeType) -> _Function:
        if id(code) not in self._functions:
            self._functions[id(code)] = _Function(code)
        return self._functions[id(code)]

    def _watch(self, loop: Loop, stack: Sequence[FrameType], around: Sequence[Marker]) -> Marker | None:
        code = stack[-1].f_code
        probe, marker = self._probes.of(code), self._loops.get((id(code), loop.first))
        if marker is None and self._markers < MOST_MARKERS - MOST_OPTIMIZERS - 1:
            marker = self._loops[id(code), loop.first] = self._loop_marker(code, loop, around)
            hit = partial(self._passed, marker, partial(self._forget, code, loop))
            probe.on_jump_back.update(dict.fromkeys(loop.heads, hit))
        if loop.first in probe.on_jump_back:
            self._probes.update(probe, stack)
        return marker

    def _loop_marker(self, code: CodeType, loop: Loop, around: Sequence[Marker]) -> Marker:
        in_library, epochs = places.is_installed(code), places.counts_epochs(code, loop.line)
        inside_tokens = any(marker.kind == TOKEN for marker in around)
        kind = TOKEN if places.generates_tokens(code) and not inside_tokens else LOOP
        description = {
            "file": code.co_filename,
            "line": loop.line,
            "in_library": in_library,
            "counts_epochs": epochs,
            "inside": [marker.number for marker in around],
        }
        rivals = [marker for marker in around if marker not in self._never_rivals]
        marker = self._new_marker(kind, description, outer=rivals, doubtful=True)
        if epochs or (in_library and kind == LOOP):
            self._never_rivals.add(marker)
        if not in_library and not places.prepares(code, loop.line):
            self._only_make_data.add(marker)
        return marker

    def _forget(self, code: CodeType, loop: Loop) -> None:
        probe = self._probes.of(code)
        for head in loop.heads:
            probe.on_jump_back.pop(head, None)
        self._probes.update(probe)

    # PyTorch's optimizers

    def _hook_optimizers(self) -> None:
        if self._optimizer_hook is None:
            register = getattr(sys.modules.get("torch.optim.optimizer"), "register_optimizer_step_post_hook", None)
            compiler = sys.modules.get("torch.compiler")
            if register and (is_compiling := getattr(compiler, "is_compiling", None)):

                def stepped(optimizer: object, _args: object, _kwargs: object) -> None:
                    if not is_compiling():  # torch.compile takes this branch out, so a compiled step stays one graph
                        self._optimizer_stepped(id(optimizer))

                self._optimizer_hook = register(stepped)

    def _optimizer_stepped(self, optimizer: int) -> None:
        if optimizer not in self._optimizers and len(self._optimizers) < MOST_OPTIMIZERS:
            self._optimizers[optimizer] = self._new_marker(OPTIMIZER, {})
        if marker := self._optimizers.get(optimizer):
            self._passed(marker)

    # --step-at

    def _find_asked(self, stack: Sequence[FrameType]) -> None:
        for depth, frame in enumerate(stack):
            self._probe_if_asked(frame.f_code, stack[: depth + 1])

    def _probe_if_asked(self, code: CodeType, stack: Sequence[FrameType] = ()) -> None:
        file, _, line_text = str(self._step_at).rpartition(":")
        hit = partial(self._passed, self._asked)
        if not file:
            if not _is_named(code, line_text):
                return
            self._probes.of(code).on_entry = hit
        else:
            line = int(line_text)
            if not _is_in_file(code, file) or not first_stretch_of_line(code, line):
                return
            probe = self._probes.of(code)
            if loop := next((loop for loop in loops_of(code) if loop.line == line), None):
                self._asked.begins_step, self._asked.launches = False, max(self._asked.launches, 0)
                probe.on_jump_back = dict.fromkeys(loop.heads, hit)
            elif code.co_firstlineno == line and not code.co_name.startswith("<"):
                probe.on_entry = hit
            else:
                probe.on_line, probe.line_offsets = hit, first_stretch_of_line(code, line)
        self._probes.update(self._probes.of(code), stack)


def _is_too_fast(marker: Marker, wanted: int) -> bool:
    if marker.passes != PASSES_TO_TIME or wanted == NEEDED_FOR_COUNTING:
        return False
    return marker.last_s - marker.first_s < PASSES_TO_TIME * SHORTEST_PASS_S


def _is_in_file(code: CodeType, file: str) -> bool:
    """`file` is the end of its path, or its path from the working directory."""
    path = os.path.abspath(code.co_filename)
    return path.endswith(os.sep + os.path.normpath(file)) or path == os.path.abspath(file)


def _is_named(code: CodeType, name: str) -> bool:
    """Python 3.10 does not know a method's class."""
    qualified = getattr(code, "co_qualname", None)
    return f".{qualified}".endswith(f".{name}") if qualified else code.co_name == name.rpartition(".")[2]
