"""Thresholds for reading waits, engines and rates from a trace."""
