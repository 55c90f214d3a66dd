"""The reports of a job of many ranks."""
