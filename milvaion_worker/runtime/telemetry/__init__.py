"""What an instance tells of itself: logs, events, heartbeats, probes and metrics."""
