"""The code that runs inside a job's process or thread."""
