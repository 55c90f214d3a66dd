"""Says why CUDA copies and kernels do not overlap, which line to change, and what the change wins."""

from typing import TYPE_CHECKING

from overlapcheck.errors import OverlapcheckError

__version__ = "0.1.0"
__all__ = [
    "Finding",
    "OverlapcheckError",
    "Recording",
    "Result",
    "Severity",
    "Trace",
    "Verdict",
    "Window",
    "analyze",
    "record",
]

if TYPE_CHECKING:
    from overlapcheck.api import Finding, Recording, Result, Severity, Trace, Verdict, Window, analyze, record
else:

    def __getattr__(name: str) -> object:
        """Polars loads on first use, not on import."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from overlapcheck import api

        return getattr(api, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
