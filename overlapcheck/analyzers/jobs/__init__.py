"""Judges the ranks of a distributed job together."""
