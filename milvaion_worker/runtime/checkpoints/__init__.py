"""Keeps the checkpoints of runs in shared records."""
