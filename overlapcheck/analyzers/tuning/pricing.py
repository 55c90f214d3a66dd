"""Thresholds for turning savings into findings, a plan and a verdict."""
