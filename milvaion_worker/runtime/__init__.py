"""The worker process at work. It knows transports and executors only by their interfaces."""
