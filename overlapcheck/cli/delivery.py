"""The step that commands share once they hold a trace: diagnose, print, write, gate.

Import it inside a command's function, because it loads Polars.
"""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from rich.console import Console, RenderableType
from rich.text import Text

from overlapcheck.analyzers.diagnose import diagnose
from overlapcheck.analyzers.diagnosis import Diagnosis, Severity
from overlapcheck.analyzers.settings import Settings
from overlapcheck.atomic import atomic_write, cannot_write, descriptor_of
from overlapcheck.cli.options import Gate
from overlapcheck.cli.streams import panics_unprinted, reader_may_leave, tell
from overlapcheck.config import load_config, misspelled_ignores
from overlapcheck.errors import OverlapcheckError
from overlapcheck.reports.diagnosis.json import json_report
from overlapcheck.reports.diagnosis.terminal import WIDEST, terminal_report
from overlapcheck.reports.text import printable
from overlapcheck.studies.gates import gate_failure
from overlapcheck.trace.model import Trace

STANDARD_OUTPUT = Path("-")
GATE_FAILED = 1


@dataclass(frozen=True)
class Request:
    """What the user asked for, checked and merged with `[tool.overlapcheck]`."""

    settings: Settings
    json: Path | None = None
    html: Path | None = None
    markdown: Path | None = None
    fail_on: Severity | None = None
    verbose: bool = False
    subject: str | None = None
    """The name of the first input."""

    @property
    def takes_stdout(self) -> bool:
        """A report goes to standard output, so everything else must go to standard error."""
        return STANDARD_OUTPUT in (self.json, self.html, self.markdown)


def make_request(
    *,
    range_name: str | None = None,
    whole: bool = False,
    kind: int = 1,
    all_steps: bool = False,
    ignore: Sequence[str] | None = None,
    json: Path | None = None,
    html: Path | None = None,
    markdown: Path | None = None,
    fail_on: Gate | None = None,
    verbose: bool = False,
    inputs: Sequence[Path] = (),
) -> Request:
    """Refuses bad options before any slow work. No report may replace one of `inputs`."""
    config = load_config()
    check_outputs([path for path in (json, html, markdown) if path is not None], inputs)
    gate = Severity(fail_on) if fail_on else config.fail_on
    settings = replace(config.settings(range_name, whole, ignore or ()), kind=kind, all_steps=all_steps)
    return Request(settings, json, html, markdown, gate, verbose, inputs[0].name if inputs else None)


def check_outputs(outputs: Sequence[Path], inputs: Sequence[Path] = ()) -> None:
    if outputs.count(STANDARD_OUTPUT) > 1:
        raise OverlapcheckError("Only one report can go to standard output. Give the others a file name.")
    taken = {os.path.realpath(path): "an input" for path in inputs}
    for path in outputs:
        if path == STANDARD_OUTPUT:
            continue
        try:
            real, descriptor = os.path.realpath(path), descriptor_of(path)
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                path.stat()  # fails on a loop of links among its folders
        except OSError as problem:
            raise cannot_write(path, problem) from problem
        if os.path.isdir(real):
            raise OverlapcheckError(f"Cannot write {path}: it is a folder. Give a file name.")
        if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device
            continue
        if descriptor is not None and taken.get(real) != "an input":  # several reports can follow each other in a log
            continue
        if real in taken:
            raise OverlapcheckError(f"Cannot write {path}: it is also {taken[real]}. Choose another file name.")
        if not os.path.isdir(os.path.dirname(real)):
            raise OverlapcheckError(f"Cannot write {path}: its folder does not exist. Create the folder first.")
        if not os.access(os.path.dirname(real), os.W_OK):
            raise OverlapcheckError(f"Cannot write {path}: its folder is read-only. Name a file in another folder.")
        taken[real] = "another output"


def deliver(trace: Trace, request: Request, trace_path: Path | None = None) -> int:
    """Diagnoses and reports. Returns the exit status. `trace_path` is where a new recording was saved."""
    with panics_unprinted(), working("Diagnosing"):
        diagnosis = diagnose(trace, request.settings)
    return present(diagnosis, request, trace_path)


def present(diagnosis: Diagnosis, request: Request, trace_path: Path | None = None) -> int:
    for mistake in misspelled_ignores(diagnosis.trace):
        tell(printable(mistake))
    show(terminal_report(diagnosis, request.verbose), request)
    write_reports(
        request,
        json=lambda: json_report(diagnosis),
        html=lambda: _html(diagnosis, request.subject),
        markdown=lambda: _markdown(diagnosis),
        trace_path=trace_path,
    )
    return exit_status(gate_failure(diagnosis, request.fail_on))


def write_reports(
    request: Request,
    *,
    json: Callable[[], str],
    html: Callable[[], str],
    markdown: Callable[[], str] | None = None,
    trace_path: Path | None = None,
) -> None:
    """Renders only the reports that were asked for, and says where they are."""
    for path, render in ((request.json, json), (request.markdown, markdown), (request.html, html)):
        if path is not None and render is not None:
            with working("Writing the report"):
                content = render()
            write_text(path, content)
    places = {"Report": request.html, "JSON": request.json, "Markdown": request.markdown, "Trace": trace_path}
    show_written(places, request)


def show_written(places: Mapping[str, Path | None], request: Request | None = None) -> None:
    written = [f"{name}: {path}" for name, path in places.items() if path not in (None, STANDARD_OUTPUT)]
    if written:
        show(Text(printable("    ".join(written))), request, wrap=False)


def exit_status(failure: str | None) -> int:
    if failure is None:
        return 0
    tell(f"the gate failed: {printable(failure)}.")
    return GATE_FAILED


def write_text(path: Path, content: str) -> None:
    encoded = content.encode(errors="backslashreplace")
    if path != STANDARD_OUTPUT:
        with atomic_write(path) as file:
            file.write(encoded)
        return
    with reader_may_leave(sys.stdout):
        sys.stdout.flush()
        sys.stdout.buffer.write(encoded)
        sys.stdout.buffer.flush()


def show(content: RenderableType, request: Request | None = None, wrap: bool = True) -> None:
    """Prints for a person: in colour on a terminal, plain when piped or under NO_COLOR."""
    stream = sys.stderr if request is not None and request.takes_stdout else sys.stdout
    console = Console(
        file=stream,
        color_system=None if os.environ.get("NO_COLOR") else "auto",
        markup=False,
        emoji=False,
        highlight=False,
    )
    console.width = min(console.width, WIDEST) if stream.isatty() or "COLUMNS" in os.environ else WIDEST
    with reader_may_leave(stream):
        with console.capture() as captured:
            console.print(content, soft_wrap=not wrap)
        text = "".join(line.rstrip(" ") + "\n" for line in captured.get().splitlines())
        stream.write(_encodable(text, console.encoding))
        stream.flush()


@contextmanager
def working(activity: str) -> Iterator[None]:
    """Shows a spinner on a terminal's standard error while the block runs."""
    if not sys.stderr.isatty() or os.environ.get("NO_COLOR"):
        yield
        return
    with Console(stderr=True).status(Text(printable(activity)), spinner="line"):
        yield


def _encodable(text: str, encoding: str) -> str:
    if not encoding.startswith("utf"):
        signs = {"█": "#", "▒": "+", "░": ".", "·": "|", "×": "x", "→": "->", "µ": "u", "–": "-", "−": "-", "…": "~"}
        text = text.translate(str.maketrans(signs))
    return text.encode(encoding, "backslashreplace").decode(encoding)


def _html(diagnosis: Diagnosis, name: str | None) -> str:
    from overlapcheck.reports.diagnosis.html import html_report  # Jinja and Plotly load only for those who ask

    return html_report(diagnosis, name)


def _markdown(diagnosis: Diagnosis) -> str:
    from overlapcheck.reports.diagnosis.markdown import markdown_report

    return markdown_report(diagnosis)
