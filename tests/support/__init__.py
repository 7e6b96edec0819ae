"""The test harness. `tests/conftest.py` shows how to use it."""
