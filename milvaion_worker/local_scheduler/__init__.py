"""The embedded scheduler, which stands in for Milvaion in tests and in development."""
