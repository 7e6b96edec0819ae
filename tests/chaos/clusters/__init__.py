"""The chaos run on clustered servers. See `python -m tests.chaos.clusters --help`.

brokers    the scheduler's side of three RabbitMQ or Kafka nodes, and who leads what there
faults     what is done to the clusters, none of which may cost a worker a claim
plan       the order of the faults, and the load that runs through them
"""
