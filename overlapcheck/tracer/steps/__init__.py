"""Sees where each step of a Python program ends while it is recorded."""
