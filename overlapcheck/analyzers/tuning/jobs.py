"""Thresholds for comparing the ranks of a job."""
