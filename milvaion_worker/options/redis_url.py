"""The address of Redis."""

from milvaion_worker.options import kinds

REDIS_URL = kinds.url("redis", "rediss", "unix", example="redis://:password@host:6379")
