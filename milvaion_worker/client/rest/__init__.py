"""Milvaion's REST API. From the bottom up: http_pool, replies, session, api, and its users."""
