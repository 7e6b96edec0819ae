"""One attempt at a job, from the delivery of its message to the acknowledgement."""
