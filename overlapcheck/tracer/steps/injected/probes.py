"""Calls back at chosen places in the program's code, and leaves the rest of it at full speed."""

import sys
from _thread import get_ident
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

Hit = Callable[[], None]

_TOOL_IDS = (4, 3)  # the two that CPython has not set aside for debuggers, coverage, profilers and optimizers
_SUSPENDS = 0x20 | 0x80 | 0x200  # the flags of a generator, a coroutine and an asynchronous generator


@dataclass
class Probe:
    """What to call in one function."""

    code: CodeType
    on_jump_back: dict[int, Hit] = field(default_factory=dict)
    """By the offset where the jump lands."""
    on_line: Hit | None = None
    line_offsets: range = range(0)
    on_entry: Hit | None = None

    def __bool__(self) -> bool:
        return bool(self.on_jump_back or self.on_line or self.on_entry)


class Probes:
    def __init__(self) -> None:
        self._probes: dict[int, Probe] = {}  # by the code's id, because hashing a code object is slow

    def of(self, code: CodeType) -> Probe:
        """Call `update` after changing it."""
        return self._probes.setdefault(id(code), Probe(code))

    def update(self, probe: Probe, stack: Sequence[FrameType] = ()) -> None:
        """`stack` leads to the probe's function, outermost first, where that is running now."""
        raise NotImplementedError

    def search(self, on_code: Callable[[CodeType], None]) -> None:
        """Shows each function to `on_code` when it is first entered."""
        raise NotImplementedError

    def repair(self) -> None:
        """Called now and then on the main thread."""

    def close(self) -> None:
        raise NotImplementedError


def make_probes(on_missed: Callable[[], None]) -> Probes:
    return MonitoringProbes() if hasattr(sys, "monitoring") else TracingProbes(on_missed)


class MonitoringProbes(Probes):
    """Python 3.12 and later instrument single instructions."""

    def __init__(self) -> None:
        super().__init__()
        self._api: Any = getattr(sys, "monitoring")  # noqa: B009
        self._tool = next(tool for tool in _TOOL_IDS if self._api.get_tool(tool) is None)
        self._api.use_tool_id(self._tool, "overlapcheck")
        self._on_code: Callable[[CodeType], None] = lambda code: None
        events = self._api.events
        for event, callback in ((events.JUMP, self._jump), (events.LINE, self._line), (events.PY_START, self._start)):
            self._api.register_callback(self._tool, event, callback)

    def update(self, probe: Probe, stack: Sequence[FrameType] = ()) -> None:
        events = self._api.events
        wanted = (events.JUMP if probe.on_jump_back else 0) | (events.LINE if probe.on_line else 0)
        if wanted != self._api.get_local_events(self._tool, probe.code):
            self._api.set_local_events(self._tool, probe.code, wanted)

    def search(self, on_code: Callable[[CodeType], None]) -> None:
        self._on_code = on_code
        self._api.set_events(self._tool, self._api.events.PY_START)

    def close(self) -> None:
        self._api.set_events(self._tool, 0)
        for probe in self._probes.values():
            self._api.set_local_events(self._tool, probe.code, 0)
        self._api.free_tool_id(self._tool)

    def _jump(self, code: CodeType, source: int, target: int) -> object:
        if target > source:
            return self._api.DISABLE
        if hit := self._probes[id(code)].on_jump_back.get(target):
            hit()
        return None  # a loop that is not watched now may be later

    def _line(self, code: CodeType, _line: int) -> object:
        probe = self._probes[id(code)]
        if not probe.on_line or sys._getframe(1).f_lasti not in probe.line_offsets:
            return self._api.DISABLE
        probe.on_line()
        return None

    def _start(self, code: CodeType, _offset: int) -> object:
        if id(code) not in self._probes:
            self._on_code(code)
        probe = self._probes.get(id(code))
        if probe is None or not probe.on_entry:
            return self._api.DISABLE
        probe.on_entry()
        return None


class TracingProbes(Probes):
    """Python 3.10 and 3.11 have only `sys.settrace`, which slows every function of the thread while it is set.

    So it stays set only in the functions that lead to a probe. It is taken off on entry to any other, and put back when
    that function's frame is freed.
    """

    def __init__(self, on_missed: Callable[[], None]) -> None:
        super().__init__()
        self._on_missed = on_missed
        self._paths: dict[int, dict[int, CodeType]] = {}  # for each probe, the functions that have led to it
        self._outliving: dict[int, CodeType] = {}  # functions whose frames were not freed on their return
        self._traced: set[int] = set()
        self._on_code: Callable[[CodeType], None] | None = None
        self._shown: dict[int, CodeType] = {}
        self._searching = False
        self._untraced: tuple[int, CodeType] | None = None  # the frame in which tracing was taken off, by its id
        self._tracer, self._thread = self._call, get_ident()

    def update(self, probe: Probe, stack: Sequence[FrameType] = ()) -> None:
        if probe:
            path = self._paths.setdefault(id(probe.code), {id(probe.code): probe.code})
            path.update((id(frame.f_code), frame.f_code) for frame in stack)
        else:
            self._paths.pop(id(probe.code), None)
        self._traced = {code for path in self._paths.values() for code in path} | self._outliving.keys()
        if probe and stack:
            self._searching = False
            if self._resume():
                stack[-1].f_trace = _FrameTracer(probe, stack[-1].f_lasti)
        elif not self._paths and not self._searching:
            self.close()

    def search(self, on_code: Callable[[CodeType], None]) -> None:
        """Every function is traced until one has a probe."""
        self._on_code, self._searching = on_code, not self._paths
        self._resume()

    def repair(self) -> None:
        """A traceback or a cycle can keep a frame alive, and tracing off, long after its function has returned."""
        if self._untraced and all(id(frame) != self._untraced[0] for frame in stack_of(sys._getframe())):
            self._resume_late(self._untraced[1])

    def close(self) -> None:
        self._paths, self._searching, self._untraced = {}, False, None
        if sys.gettrace() is self._tracer:
            sys.settrace(None)

    def _resume(self) -> bool:
        """A debugger or a coverage tool keeps its place."""
        self._untraced = None
        if sys.gettrace() is None and (self._paths or self._searching):
            sys.settrace(self._tracer)
        return sys.gettrace() is self._tracer

    def _resume_late(self, code: CodeType) -> None:
        self._outliving[id(code)] = code
        self._traced.add(id(code))
        self._on_missed()
        self._resume()

    def _call(self, frame: FrameType, _event: str, _argument: object) -> Any:
        code = frame.f_code
        if self._on_code and id(code) not in self._shown:
            self._shown[id(code)] = code
            self._on_code(code)
        if id(code) in self._traced:
            return self._enter(frame)
        if self._searching or code.co_flags & _SUSPENDS or code is _RESUMER_CODE or frame.f_back is None:
            return None
        self._untraced = untraced = (id(frame), code)
        sys.settrace(None)
        return _Resumer(self, untraced, id(frame.f_back), frame.f_back.f_lasti)

    def _enter(self, frame: FrameType) -> Any:
        probe = self._probes.get(id(frame.f_code))
        if not probe or isinstance(frame.f_trace, _FrameTracer):  # a generator that goes on
            return None
        if self._searching:
            self.update(probe, stack_of(frame))
        if probe.on_entry:
            probe.on_entry()
        return _FrameTracer(probe, -1) if probe.on_jump_back or probe.on_line else None


class _Resumer:
    """Hangs on an untraced frame as its trace function, and so is freed with it."""

    __slots__ = ("_caller", "_probes", "_untraced")

    def __init__(self, probes: TracingProbes, untraced: tuple[int, CodeType], caller: int, offset: int) -> None:
        self._probes, self._untraced, self._caller = probes, untraced, (caller, offset)

    def __call__(self, *_: object) -> None:
        pass

    def __del__(self, current_frame: Callable[[], FrameType] = sys._getframe) -> None:
        if self._probes._untraced is not self._untraced:
            return
        caller = current_frame().f_back
        if caller is not None and (id(caller), caller.f_lasti) == self._caller:
            self._probes._resume()
        elif caller is not None and get_ident() == self._probes._thread:  # any thread may collect garbage
            self._probes._resume_late(self._untraced[1])


_RESUMER_CODE = _Resumer.__del__.__code__


class _FrameTracer:
    """Python reports a line when it begins and after each jump back."""

    __slots__ = ("_offset", "_probe")

    def __init__(self, probe: Probe, offset: int) -> None:
        self._probe, self._offset = probe, offset

    def __call__(self, frame: FrameType, event: str, _argument: object) -> None:
        if event != "line":
            return
        probe, offset, before = self._probe, frame.f_lasti, self._offset
        self._offset = offset
        if offset <= before and (hit := probe.on_jump_back.get(offset)):
            hit()
        if probe.on_line and offset in probe.line_offsets:
            probe.on_line()


def stack_of(frame: FrameType | None) -> list[FrameType]:
    """Outermost first."""
    frames = []
    while frame is not None:
        frames.append(frame)
        frame = frame.f_back
    return frames[::-1]
