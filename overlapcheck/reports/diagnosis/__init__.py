"""The reports of one diagnosis."""
