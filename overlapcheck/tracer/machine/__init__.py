"""What this machine can record, and how fast its link is."""
