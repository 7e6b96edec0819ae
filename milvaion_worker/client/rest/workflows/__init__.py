"""Keeps an app's workflows in Milvaion, and starts and follows their runs."""
