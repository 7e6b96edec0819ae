"""Runs the graphs that this SDK compiles, by the rules of Milvaion's engine but with no polling."""
