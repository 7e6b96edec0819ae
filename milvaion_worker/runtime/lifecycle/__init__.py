"""The worker's event loop, its background tasks, and the conditions on which it stops."""
