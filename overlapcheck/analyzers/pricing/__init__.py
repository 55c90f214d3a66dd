"""Prices proposals by replay, and turns them into findings and a verdict."""
