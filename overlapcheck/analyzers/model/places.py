"""Turns calls into places in the program."""

import numpy as np
import polars as pl

from overlapcheck.analyzers.base.arrays import Floats, Ints, dense, pick
from overlapcheck.analyzers.base.ids import CallIds
from overlapcheck.analyzers.diagnosis import Location
from overlapcheck.analyzers.model.model import Model
from overlapcheck.trace.model import Trace

_MOST_PLACES = 6


def site_location(trace: Trace, site: int | None) -> Location:
    if site is None or site < 0:
        return Location()
    return Location(**trace.sites.drop("upload_source", "in_model").row(site, named=True))


def call_location(trace: Trace, row: int) -> Location:
    """The place of a row of `trace.calls`."""
    call = trace.calls.row(row, named=True)
    around = trace.ranges.filter(
        pl.col("pid") == call["pid"],
        pl.col("start_ns") <= call["start_ns"],
        pl.col("end_ns") >= call["end_ns"],
        pl.col("domain").cast(pl.String).ne_missing("overlapcheck"),
    ).sort(pl.col("tid").eq_missing(call["tid"]), "start_ns")
    site = vars(site_location(trace, call["site"]))
    return Location(**{**site, "range": around["name"][-1] if len(around) else None, "call": call["name"]})


def place_ids(trace: Trace, sites: Ints) -> Ints:
    """Equal for sites on one line of the user's code, or in one operator where the line is unknown."""
    names = trace.sites.select("line", name=pl.coalesce("file", "operator", "function").rank("dense")).fill_null(0)
    return pick(dense(names["name"].to_numpy(), names["line"].to_numpy()), sites)


def by_place(model: Model, calls: CallIds, weights: Floats | None = None, place: Ints | None = None) -> list[CallIds]:
    """Groups calls by place, heaviest first; by default a call weighs its duration. The last group takes the rest."""
    if not len(calls):
        return []
    place = (place_ids(model.trace, model.calls.site[calls]) if place is None else place) + 1
    weights = model.calls.end[calls] - model.calls.start[calls] if weights is None else weights
    totals = np.bincount(place, weights + 1)
    rank = np.minimum(np.argsort(np.argsort(-totals, kind="stable")), _MOST_PLACES - 1)[place]
    return [calls[rank == number] for number in range(int(rank.max()) + 1)]


def locations(model: Model, calls: CallIds) -> list[Location]:
    """The places of these calls: known lines first, then by the time spent there."""
    found = []
    for group in by_place(model, calls[model.calls.row[calls] >= 0]):
        spent = model.calls.end[group] - model.calls.start[group]
        kind = np.argmax(np.bincount(model.calls.kind[group], spent + 1))
        alike = group[model.calls.kind[group] == kind]
        found.append(call_location(model.trace, int(model.calls.row[alike[len(alike) // 2]])))
    return sorted(found, key=lambda location: location.file is None)
