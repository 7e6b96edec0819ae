"""A job's data and result: decoding, encoding and schemas."""
