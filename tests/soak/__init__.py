"""One worker does the chaos run's jobs for long, with no faults. See `python -m tests.soak --help`.

memory     what the worker's process measures of itself
run        keeps up the load, and takes a reading each minute
verdict    says whether the readings have levelled off
"""
