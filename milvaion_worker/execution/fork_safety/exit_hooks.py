"""What runs when a forked job's process exits."""


def forget_inherited() -> None:
    """Called once in the template."""


def run_own() -> None:
    """Called in a job's process, after its last job."""
