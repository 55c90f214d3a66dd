"""Thresholds for comparing runs."""
