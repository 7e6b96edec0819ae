"""Async jobs of one name that share a process and its event loop: `concurrency_per_process`."""
