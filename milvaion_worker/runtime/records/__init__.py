"""Records that the instances share: in Redis, or in the embedded scheduler's memory."""
