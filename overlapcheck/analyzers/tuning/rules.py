"""Thresholds at which the rules fire, and what they assume of their fixes."""
