"""Milvaion's REST API. From the bottom up: link, replies, session, api, and what uses the api."""
