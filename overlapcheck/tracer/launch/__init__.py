"""Starts a program, or a block of this one, under a recorder."""
