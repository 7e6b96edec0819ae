"""Three workers do mixed jobs while things around them fail. See `python -m tests.chaos --help`.

plan       which jobs and faults a seed stands for
app        the jobs, which write down in the `journal` when they run
site       the servers, the `scheduler` and the `fleet` of one run
faults     what can be done to a site
run        carries out a plan and gathers the `evidence`
judge      says what the evidence shows, and `report` prints that
waits      the part of the judge for long retries and deferred jobs
clusters   the same run on clustered servers
"""
