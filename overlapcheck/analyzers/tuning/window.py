"""Thresholds for choosing the steps to judge."""
