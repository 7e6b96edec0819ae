"""A stand-in for Milvaion's REST API, with its quirks, served over HTTP on loopback."""
