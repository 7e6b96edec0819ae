"""Reaches Milvaion's API and Redis, for the commands that need a server."""
