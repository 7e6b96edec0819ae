"""Where a handler runs: a forked process, or a thread where there is no fork."""
