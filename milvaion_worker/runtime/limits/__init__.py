"""Rate limits and concurrency limits across the fleet."""
