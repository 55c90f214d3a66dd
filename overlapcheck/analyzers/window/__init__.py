"""Chooses the part of a trace to judge, and lays its calls and operations out as arrays."""
