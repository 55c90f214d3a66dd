"""The reports of a comparison of two traces."""
