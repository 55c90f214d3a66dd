"""Thresholds for telling which bytes an operation touches, and so which pairs conflict."""
