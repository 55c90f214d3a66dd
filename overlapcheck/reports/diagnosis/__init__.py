"""The reports of one diagnosis, and of a comparison of two."""
