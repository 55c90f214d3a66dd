"""The data behind one trace's timeline in an HTML page. `assets/timeline-model.js` reads it."""

from overlapcheck.reports.timeline.dataset import DETAIL_ROWS, Dataset, dataset, has_timeline, in_timeline

__all__ = ["DETAIL_ROWS", "Dataset", "dataset", "has_timeline", "in_timeline"]
