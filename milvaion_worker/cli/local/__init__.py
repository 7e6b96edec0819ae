"""Runs jobs on the embedded scheduler, for `try` and `dev`."""
