"""Of the dispatches of one job with one idempotency key, one runs."""
