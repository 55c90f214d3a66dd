"""The reports of a series of runs: a sweep, or the lab."""
