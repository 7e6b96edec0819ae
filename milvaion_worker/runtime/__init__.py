"""The worker process at work. Only `launch` and `assembly` know each transport and executor."""
