"""Chooses a remedy from the evidence: what the line says, what it copies, and which framework runs it."""
