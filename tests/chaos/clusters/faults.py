"""What a cluster is there to survive. Each fault returns once the cluster is whole again.

None names a victim, so the judge excuses no overlap and no early run by any of them.
"""

from tests.support.redis_clusters import SentinelGroup

_REDIS_FAILOVER = {"is_redis_failover": True}


def roll_the_broker(site):
    for node in site.broker.nodes:
        _leave(site, node)
        node.stop()
        _bring_back(site, node)


def kill_the_leader_of_jobs(site):
    _kill(site, site.broker.leader_of_jobs())


def kill_the_group_coordinator(site):
    _kill(site, site.broker.group_coordinator())


def drain_the_leader_of_jobs(site):
    """RabbitMQ's maintenance mode, which hands over the node's queues and closes its clients."""
    node = site.broker.leader_of_jobs()
    _leave(site, node)
    node.ctl("drain", tool="rabbitmq-upgrade")
    site.broker.wait_until_replaced(node)
    node.ctl("revive", tool="rabbitmq-upgrade")
    site.broker.wait_until_healthy()


def move_the_leader_of_jobs(site):
    """Kafka's planned failover: a node hands over as it stops, and gets its partitions back."""
    node = site.broker.leader_of_jobs()
    node.stop()
    _bring_back(site, node)
    site.broker.elect_preferred_leaders()


def kill_the_redis_master(site):
    master = _master_of_claims(site)
    count = len(site.redis.masters())
    master.kill()
    # It saves nothing, so if it came back as the master it would empty its replicas.
    site.waiter.until(lambda: len(site.redis.masters()) == count, "another master")
    site.redis.start()
    return _REDIS_FAILOVER


def fail_over_redis(site):
    site.redis.fail_over()
    site.redis.wait_until_healthy()
    return _REDIS_FAILOVER


def roll_redis(site):
    """As Redis advises for an upgrade: the replicas, a failover, and then the former masters."""
    masters = site.redis.masters()
    sentinels = site.redis.sentinels if isinstance(site.redis, SentinelGroup) else []
    _restart_redis(site, [*sentinels, *(n for n in site.redis.nodes if n not in masters)])
    fail_over_redis(site)
    _restart_redis(site, masters)
    return _REDIS_FAILOVER


def reshard_redis(site):
    site.redis.reshard(_find_a_claim(site))
    site.redis.wait_until_healthy()
    return _REDIS_FAILOVER


def _leave(site, node):
    with site.scheduler.paused():
        site.broker.avoid(node)


def _kill(site, node):
    _leave(site, node)
    node.kill()
    site.broker.wait_until_replaced(node)
    _bring_back(site, node)


def _bring_back(site, node):
    node.start()
    site.broker.wait_until_healthy()


def _restart_redis(site, servers):
    for server in servers:
        server.stop()
        site.redis.start()


def _find_a_claim(site):
    return site.waiter.until(lambda: site.scheduler.redis.keys("*claim:*"), "a claim")[0]


def _master_of_claims(site):
    claim = _find_a_claim(site)
    if isinstance(site.redis, SentinelGroup):
        return site.redis.masters()[0]
    return site.redis.master_of(claim)
