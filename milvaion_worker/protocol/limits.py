"""Bounds on what a job can send, chosen so that every message fits Kafka's default 1 MB record."""

DATA_BYTES = 4_000_000
"""Job data that we send. A broker may allow less."""

JSON_LEVELS = 64
"""The scheduler's limit. Near the recursion limit, the worker could parse what a job cannot."""

RESULT_BYTES = 900_000
"""A result as it travels: UTF-8, with JSON's escapes."""

ERROR_CHARACTERS = 16_000
LOG_MESSAGE_CHARACTERS = 32_000
LOG_DATA_BYTES = 64_000
LOG_DATA_DEPTH = 32
"""The scheduler drops a whole batch that nests deeper than 64 levels."""

LOG_ENTRIES_PER_ATTEMPT = 10_000
LOG_BYTES_PER_ATTEMPT = 10_000_000

CHECKPOINT_BYTES = 64_000
"""As JSON. A busy job sends its checkpoint to Redis ten times a second."""

PROGRESS_CHARACTERS = 500

INT32_MAX = 2**31 - 1

WAIT_SECONDS = INT32_MAX
"""68 years, as for every duration in the options, so that a due time still fits a `datetime`."""

LONGEST_NAME = 200
"""Of a job, in UTF-16 units. A message from elsewhere can still name a job with a longer one."""
