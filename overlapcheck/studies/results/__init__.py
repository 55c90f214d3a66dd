"""What the studies come to. Reports read these, and never the modules that run things."""
