"""What a rule hands in, and the edits that rules share."""
