"""Records one process: times each call, brackets GPU work with events, and streams the records to disk."""

import itertools
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from ctypes import c_void_p
from functools import cached_property
from types import FrameType
from typing import Any, NamedTuple

from .brackets import Brackets
from .driver import NOT_READY, Driver
from .journal import Journal
from .steps import Steps, announce, prepare_to_stop, stop_when_told
from .window import CaptureWindow, clock_ns

_FLUSH_EVERY_S, _LAST_WORK_S = 0.1, 2.0
_DEEPEST_STACK = 48
_CUDA_VARIABLES = ("CUDA_LAUNCH_BLOCKING", "CUDA_DEVICE_MAX_CONNECTIONS")
_UNSEEN_LIBRARIES = ("torch", "cupy", "jax", "numba.cuda")
_TAG = "_overlapcheck"


class Work(NamedTuple):
    """What a call asks of the GPU, in the columns of the ops table."""

    kind: str
    name: str | None = None
    bytes: int | None = None
    host_memory: str | None = None
    source: int | None = None
    destination: int | None = None
    blocks: int | None = None
    block_threads: int | None = None
    registers: int | None = None
    shared_bytes: int | None = None


class Call(NamedTuple):
    """One of PyCUDA's calls, as the driver sees it."""

    name: str
    stream: Any = False
    """A PyCUDA stream, None for the legacy stream, or False where the call takes none."""
    event: Any = None
    work: Work | None = None
    host_address: int | None = None

    @property
    def launches(self) -> bool:
        return self.work is not None and self.work.kind == "kernel"


class _Context(NamedTuple):
    id: int
    legacy_stream: int
    brackets: Brackets


class _Begun(NamedTuple):
    call: Call
    context: _Context | None
    stream: int | None
    stream_handle: c_void_p | None
    stack: int
    captured: bool
    events: tuple[c_void_p, c_void_p] | None


class Recorder:
    """Whatever goes wrong in here, the program's call is made and its result or error passed on."""

    def __init__(self, folder: str, make_window: Callable[[], CaptureWindow]) -> None:
        self._folder, self._make_window = folder, make_window
        self._contexts: dict[int, _Context] = {}
        self._inherited: list[_Context] = []
        self.labels: Any = None  # an NVTX domain, where another profiler listens
        self.start_over()
        self._steps.on_call(0, launches=False)  # --step-at may lie before the first launch
        self._stop_signal = prepare_to_stop() if self.window.stop else None

    def start_over(self) -> None:
        """Begins a process's own recording. After a fork, the parent's contexts must be neither used nor destroyed."""
        self._inherited += self._contexts.values()
        self._contexts = {}
        self.window, self.journal = self._make_window(), Journal()
        self._steps = Steps(self.window, self.journal, self.thread_id)
        self.new_id = itertools.count(1).__next__
        self._stacks: dict[tuple[tuple[str, int, str], ...], int] = {}
        self._undescribed: set[int | None] = set()
        self._thread = threading.local()
        self._lock = threading.RLock()
        self._pid, self._started_s = os.getpid(), time.time()
        self._streaming = self._over = False

    @cached_property
    def driver(self) -> Driver:
        return Driver()

    def thread_id(self) -> int:
        tid: int | None = getattr(self._thread, "id", None)
        if tid is None:
            tid = self._thread.id = threading.get_native_id()
            self.journal.add(("thread", tid, threading.current_thread().name))
        return tid

    def perform(self, function: Callable[..., Any], describe: Callable[..., Call], args: Any, kwargs: Any) -> Any:
        """Makes the call and records it. `describe` takes the same arguments."""
        start_ns = clock_ns()
        begun = self._try_begin(describe, args, kwargs)
        if begun is None:
            value = function(*args, **kwargs)  # bad arguments raise PyCUDA's own error here
            self.journal.add(("dropped", 1))
            return value
        events, labels, result = begun.events, self.labels, None
        if labels is not None:
            labels.push_range(labels.get_event_attributes(begun.call.name))
        marked_ns = clock_ns()
        if events:
            self.driver.record_event(events[0], begun.stream_handle)
        called_ns = clock_ns()
        try:
            value = function(*args, **kwargs)
            result = NOT_READY if value is False else 0
            return value
        except Exception as problem:
            if " failed: " in str(problem):  # other errors never reached the driver
                result = self.driver.result_of(str(problem))
            raise
        finally:
            returned_ns = clock_ns()
            if events and result == 0:
                self.driver.record_event(events[1], begun.stream_handle)
            if labels is not None:
                labels.pop_range()
            self._log(begun, start_ns, (marked_ns, called_ns, returned_ns), result)

    def skip(self, describe: Callable[..., Call], args: Any, kwargs: Any) -> None:
        """Takes note of a call before the capture, so that the steps to skip can be counted."""
        with suppress(Exception):
            self._steps.on_call(self._stack(sys._getframe(2)), describe(*args, **kwargs).launches)

    def note(self, name: str, start_ns: int) -> None:
        """Records a call that PyCUDA has just made by itself, in a destructor or a pool."""
        if begun := self._try_begin(Call, (name,), {}):
            self._log(begun, start_ns, (), 0)

    def forget_context(self, handle: int) -> None:
        """Reads the last events of a context that is about to be destroyed."""
        with self._lock:
            if context := self._contexts.pop(handle, None):
                self._drain(context.brackets)
                context.brackets.release()

    def finish(self) -> None:
        if self._pid != os.getpid():  # forked by C code, which runs no fork hooks
            return
        self.window.end()
        with self._lock:
            if self._streaming and not self._over:
                for context in self._contexts.values():
                    self._drain(context.brackets)
                self.journal.add(("end", [name for name in _UNSEEN_LIBRARIES if name in sys.modules]))
                self._flush()
            self._over = True

    def _try_begin(self, describe: Callable[..., Call], args: Any, kwargs: Any) -> _Begun | None:
        try:
            call = describe(*args, **kwargs)
            context = self._current_context()
            stream, handle = self._identify(call.stream, context)
            captured = handle is not None and self.driver.is_capturing(handle)
            events = None
            # Asking the driver about a stream while it is being captured can invalidate the capture.
            if handle is not None and not captured and stream in self._undescribed:
                self._undescribed.discard(stream)
                self.journal.add(("stream", context and context.id, stream, self.driver.stream_kind(handle)))
            if call.work and context and not captured:
                if call.host_address is not None:
                    call = call._replace(
                        work=call.work._replace(host_memory=self.driver.host_memory(call.host_address))
                    )
                events = context.brackets.take(), context.brackets.take()
            stack = self._stack(sys._getframe(2))
            self._steps.on_call(stack, call.launches and not captured)
            return _Begun(call, context, stream, handle, stack, captured, events)
        except Exception:
            return None

    def _log(self, begun: _Begun, start_ns: int, times_ns: tuple[int, ...], result: int | None) -> None:
        call, context, stream, _, stack, captured, events = begun
        correlation = self.new_id()
        if context and events and call.work:
            if result == 0:
                context.brackets.submit((("op", correlation, context.id, stream, *times_ns, *call.work), *events))
            else:
                context.brackets.give_back(events[0])
                context.brackets.give_back(events[1])
        if result is not None:
            event = None if call.event is None else vars(call.event).setdefault(_TAG, correlation)
            where = (context and context.id, stream, event, stack, captured)
            self.journal.add(("call", correlation, self.thread_id(), start_ns, clock_ns(), call.name, result, *where))

    def _current_context(self) -> _Context | None:
        handle = self.driver.current_context()
        if handle is None or handle in self._contexts:
            return self._contexts.get(handle or 0)
        with self._lock:
            if handle not in self._contexts:
                owner = sys.modules["pycuda._driver"].Context.get_current()
                context = _Context(self.new_id(), self.new_id(), Brackets(self.driver, handle, owner))
                self.journal.add(("context", context.id, *self.driver.describe_device()))
                self.journal.add(("stream", context.id, context.legacy_stream, "legacy"))
                self._contexts[handle] = context
                if not self._streaming:
                    self._start_streaming()
            return self._contexts[handle]

    def _identify(self, stream: Any, context: _Context | None) -> tuple[int | None, c_void_p | None]:
        """The id is kept on the object, because the driver reuses the handles of destroyed streams."""
        if stream is False:
            return None, None
        if stream is None:
            return context.legacy_stream if context else None, None
        known: tuple[int, c_void_p] | None = vars(stream).get(_TAG)
        if known is None:
            known = vars(stream).setdefault(_TAG, (self.new_id(), c_void_p(stream.handle)))
            self._undescribed.add(known[0])
        return known

    def _stack(self, frame: FrameType | None) -> int:
        walked: list[tuple[str, int, str]] = []
        while frame is not None and len(walked) < _DEEPEST_STACK:
            code = frame.f_code
            walked.append((code.co_filename, frame.f_lineno or 0, code.co_name))
            frame = frame.f_back
        frames = tuple(walked)
        stack = self._stacks.get(frames)
        if stack is None:
            stack = self._stacks[frames] = self.new_id()
            self.journal.add(("stack", stack, frames))
        return stack

    def _start_streaming(self) -> None:
        self._streaming = True
        variables = {name: os.environ[name] for name in _CUDA_VARIABLES if name in os.environ}
        self.journal.add(("process", self._pid, os.getcwd(), self._started_s, variables))
        self.journal.create(os.path.join(self._folder, f"{self._pid}-{clock_ns()}"))
        self._flush()
        threading.Thread(target=self._stream_to_disk, name="overlapcheck", daemon=True).start()

    def _stream_to_disk(self) -> None:
        self.driver.allow_calls_during_capture()
        if self._stop_signal:
            announce(self._folder, "working")
        while not (self._stop_signal and not self.window.is_open() and self.window.has_ended):
            time.sleep(_FLUSH_EVERY_S)
            with self._lock:
                if self._over:
                    return
                for context in self._contexts.values():
                    self._harvest(context.brackets)
                self._flush()
        self.finish()
        stop_when_told(self._folder, self._stop_signal)

    def _harvest(self, brackets: Brackets) -> None:
        for record in brackets.harvest():
            self.journal.add(record)

    def _drain(self, brackets: Brackets) -> None:
        """Waits a little for work still in flight. A kernel that never ends must not keep the program from exiting."""
        deadline_s = time.monotonic() + _LAST_WORK_S
        self._harvest(brackets)
        while brackets.unfinished and time.monotonic() < deadline_s:
            time.sleep(0.002)
            self._harvest(brackets)
        if missing := brackets.lost + brackets.unfinished:
            self.journal.add(("dropped", missing))

    def _flush(self) -> None:
        try:
            self.journal.flush()
        except OSError as problem:
            self._over = True
            self.window.end()
            self.journal.abandon()
            print(f"overlapcheck: recording stopped ({problem.strerror}). The program goes on.", file=sys.stderr)
