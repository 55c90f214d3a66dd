"""The user's code around some calls: its line, its language, and the framework that runs it."""

import re
from dataclasses import dataclass
from enum import Enum

import numpy as np
import polars as pl

from overlapcheck.analyzers.base.arrays import Bools, Ints, pick
from overlapcheck.analyzers.base.ids import CallIds
from overlapcheck.analyzers.diagnosis import Location, Suggestion
from overlapcheck.analyzers.host import signatures
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.places import site_location
from overlapcheck.analyzers.proposals.examples import Example, example
from overlapcheck.trace.kinds import Library
from overlapcheck.trace.model import Trace

_FORTRAN = r"(?i)\.(f|f\d\d|for|cuf)$"


class Framework(Enum):
    """Code that makes CUDA calls for the user, who changes them through its options. The values match its modules."""

    GENERATE = r"^transformers[./]generation[./]"
    TRAINER = r"^transformers[./]trainer\b"
    LIGHTNING = r"^(pytorch_)?lightning[./]"
    COMPILED = r"^torch[./]_(dynamo|inductor|functorch)[./]"


@dataclass(frozen=True)
class Scene:
    library: Library
    place: Location
    framework: Framework | None
    """Set where the framework itself makes the calls, rather than code of the user's that it runs."""
    fortran: bool
    in_librarys_model: bool = False

    @property
    def code(self) -> str:
        return self.place.code or ""

    def example(self, name: str) -> Example | None:
        """The user can neither put a loop of ours into a framework, nor C++ into Fortran."""
        return None if self.fortran or self.framework not in (None, Framework.COMPILED) else example(name, self.library)

    def suggest(self, after: str | None) -> Suggestion | None:
        if after is None or not (self.place.file and self.place.line):
            return None
        return Suggestion(self.place.file, self.place.line, self.code, after)


def scene_of(model: Model, calls: CallIds) -> Scene:
    """At the site where these calls spend the most time."""
    known = calls[model.calls.site[calls] >= 0]
    spent = np.bincount(model.calls.site[known], model.calls.end[known] - model.calls.start[known] + 1)
    site = int(np.argmax(spent)) if len(known) else None
    place = site_location(model.trace, site)
    names = [name for name in (place.library_frame, place.file) if name]
    framework = next((each for each in Framework if any(re.search(each.value, name) for name in names)), None)
    fortran = bool(model.trace.sites["file"].str.contains(_FORTRAN).any())
    in_model = site is not None and bool(in_librarys_model(model.trace)[site])
    return Scene(model.trace.info.library, place, framework, fortran, in_model)


def in_librarys_model(trace: Trace) -> Bools:
    """By site: a training framework runs a model in which no line is the user's."""
    trains = pl.col("library_frame").str.contains(f"{Framework.TRAINER.value}|{Framework.LIGHTNING.value}")
    return trace.sites.select((trains & pl.col("in_model")).fill_null(False)).to_series().to_numpy()


def frameworks_in(model: Model) -> list[Framework]:
    """Those that make any call in the window, the outermost first."""
    sites: Ints = np.unique(model.calls.site[model.calls_in_window(model.calls.site >= 0)])
    used = model.trace.sites[sites]
    names = pl.concat([used["library_frame"], used["file"]])
    return [framework for framework in Framework if names.str.contains(framework.value).any()]


def uses_data_loader(model: Model, place: Location) -> bool:
    """Seen in the profiler's annotations, the window's sampled stacks, or the lines around `place`."""
    samples = model.host.samples
    sampled = samples.frame[model.window.within(samples.start, samples.end) > 0]
    return bool(
        re.search(r"(?i)loader", place.excerpt or "")
        or pick(model.host.stacks.includes(signatures.TORCH_DATA), sampled, False).any()
        or model.trace.ranges["name"].unique().cast(pl.String).str.contains("DataLoader", literal=True).any()
    )
