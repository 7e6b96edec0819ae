"""What goes wrong. Each fault returns once its cause is gone, and leaves the rest to the workers.

One that can cost workers their claims or their acks says whose, as fields of its `Incident`.
"""

import signal
import time

from tests.chaos.fleet import CLAIM_TIMEOUT, FAR, NEAR, WORKERS

_OUTAGE = CLAIM_TIMEOUT + 2
"""Long enough for claims to lapse and for a broker to give up on a worker."""


def kill_a_worker(site):
    name = site.fleet.busiest_of(NEAR)
    site.fleet.replace(name, signal.SIGKILL)
    return {"killed": (name,)}


def roll_the_workers(site):
    for name in NEAR:
        site.fleet.replace(name, signal.SIGTERM)
    return {"interrupted": NEAR}


def cut_the_broker_link(site):
    site.broker_link.cut()
    return {"interrupted": (FAR,)}


def restart_the_broker(site):
    with site.scheduler.paused():
        site.broker.server.stop()
        site.broker.server.start()
    return {"without_broker": WORKERS}


def restart_redis(site):
    site.redis.stop()
    site.redis.start()
    return {"without_redis": WORKERS}


def drop_the_broker_link(site):
    site.broker_link.go_down()
    _restore_later(site.broker_link)
    return {"without_broker": (FAR,)}


def silence_the_broker_link(site):
    site.broker_link.swallow()
    _restore_later(site.broker_link)
    return {"without_broker": (FAR,)}


def silence_the_redis_link(site):
    site.redis_link.swallow()
    _restore_later(site.redis_link)
    return {"without_redis": (FAR,)}


def drop_both_links(site):
    site.broker_link.go_down()
    site.redis_link.go_down()
    _restore_later(site.broker_link, site.redis_link)
    return {"without_redis": (FAR,)}


def _restore_later(*links):
    time.sleep(_OUTAGE)
    for link in links:
        link.restore()
        link.cut()


BASIC = (kill_a_worker, roll_the_workers, cut_the_broker_link, restart_the_broker, restart_redis)
"""Even the shortest run has each of these."""
SLOW = (drop_the_broker_link, silence_the_broker_link, silence_the_redis_link, drop_both_links)
