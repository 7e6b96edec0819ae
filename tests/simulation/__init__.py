"""Runs a fleet's real attempts, claims and limits against modelled servers, on a virtual clock.

A seed gives a `Scenario`: a few jobs and a few faults. `world.py` plays it, and
`invariants.py` and `limit_invariants.py` judge what happened. docs/reliability.md describes the
models and what they leave out.
"""
