"""Dispatch jobs and follow them. Each operation is written once, as a coroutine."""
