"""What the instances of one worker agree on: who runs a message, and how much they can take.

Brokers redeliver while the first run is still going, and an attempt outlives its connection. In
doubt the job runs: twice beats never.
"""
