"""OpenMP's pool of threads, which a fork does not copy."""


def release_threads() -> None:
    """Called in the worker, just before the template forks."""
