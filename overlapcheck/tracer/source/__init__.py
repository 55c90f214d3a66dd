"""Finds the user's own line behind a call, and reads what it says."""
