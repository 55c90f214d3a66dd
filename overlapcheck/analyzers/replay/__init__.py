"""Runs the model, with or without edits, and reads off what limited it."""
