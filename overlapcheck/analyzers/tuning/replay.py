"""Thresholds for replaying the model."""
