"""A scoring job: its specification, plan, coordinator, workers and report."""
