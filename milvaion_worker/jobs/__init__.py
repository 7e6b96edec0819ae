"""A job's definition, and running its handler in the current process."""
