"""Runs a fleet's real attempts and claims against modelled servers, on a virtual clock.

A seed gives a `Scenario`: a few jobs and a few faults. `world.py` plays it, and
`invariants.py` judges what happened. docs/reliability.md describes the models and their limits.
"""
