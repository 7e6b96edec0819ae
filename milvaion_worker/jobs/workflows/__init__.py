"""Workflows as an app declares them, checked by its types and compiled to Milvaion's graph."""
