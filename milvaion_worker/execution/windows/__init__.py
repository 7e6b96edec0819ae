"""Job processes on Windows, where a job object holds each with all that it starts."""
