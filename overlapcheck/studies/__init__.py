"""What runs or judges several traces: sweeps, the lab, jobs and gates."""
