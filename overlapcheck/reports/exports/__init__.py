"""A trace and its diagnosis in the formats of other tools."""
