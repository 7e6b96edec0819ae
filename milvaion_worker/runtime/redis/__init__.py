"""The instance's connections to Redis, and the cancellations that arrive there."""
