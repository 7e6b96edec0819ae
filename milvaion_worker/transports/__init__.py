"""Brokers, behind one interface. A transport moves messages and decides nothing about jobs."""
