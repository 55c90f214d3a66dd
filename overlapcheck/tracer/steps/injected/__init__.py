"""Runs inside the recorded program, on any CPython from 3.10. It imports only the standard library."""
