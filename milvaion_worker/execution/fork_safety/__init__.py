"""Mends what a library did before the fork, and names what cannot be mended."""
