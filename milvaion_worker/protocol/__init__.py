"""The scheduler's wire format and the retry policy. Nothing here does I/O."""
