"""A Redis Cluster is recognised from the URL of any of its nodes."""

import json
import uuid

import pytest
from redis.exceptions import ResponseError

from milvaion_worker.runtime.records import script
from milvaion_worker.runtime.records.client import Call
from tests.support.messages import Status
from tests.support.redis_clusters import RedisCluster, order
from tests.support.redis_server import PASSWORD
from tests.support.scheduler import KEY_PREFIX

CHANNEL = f"{KEY_PREFIX}cancellation_channel"


@pytest.fixture(scope="module")
def redis_server(sandbox):
    cluster = RedisCluster(sandbox, shards=3, replicas=1)
    yield cluster
    cluster.stop()


@pytest.fixture
def prefix(scheduler):
    return f"{KEY_PREFIX}python:{{{scheduler.worker_id}}}:"


def warnings_of(worker):
    return [line for line in worker.output.splitlines() if "WARNING" in line and "Redis" in line]


def wait_for_renewals(scheduler, keys):
    """Each is renewed twice, so at least once from start to end after this call."""

    def deadlines():
        return [scheduler.redis.hget(key, "until") for key in keys]

    for _ in range(2):
        scheduler.wait_until(
            lambda before=deadlines(): all(  # noqa: B008
                new not in (None, old) for old, new in zip(before, deadlines(), strict=True)
            ),
            "the claims to be renewed",
        )


@pytest.mark.one_case
@pytest.mark.parametrize("key_prefix", [KEY_PREFIX, "{shop}:", "shop{}:", "shop{:"])
def test_several_jobs_keep_their_claims_whatever_braces_the_key_prefix_has(
    scheduler, start_worker, probe, key_prefix
):
    worker = start_worker(probe.app, claim_timeout=0.6, redis_key_prefix=key_prefix)

    keys = [probe.wait_for_claim(probe.start_job()) for _ in range(3)]

    wait_for_renewals(scheduler, keys)
    assert warnings_of(worker) == []


def test_a_node_may_be_named_by_its_unix_socket(redis_server, start_worker, probe, sandbox):
    node, path = redis_server.nodes[-1], sandbox.new_directory("socket") / "redis"
    node.stop()
    node.configure(f"unixsocket {path}")
    redis_server.start()

    start_worker(probe.app, redis_url=f"unix://:{PASSWORD}@{path}")

    probe.cancel(probe.start_job())


def test_a_planned_failover_is_no_outage_and_lost_cancels_are_saved_again(
    scheduler, redis_server, start_worker, probe, prefix
):
    worker = start_worker(probe.app, claim_timeout=1)
    running, cancelled = probe.start_job(), str(uuid.uuid4())
    scheduler.publish_cancellation({"OccurrenceId": cancelled})
    scheduler.wait_until(lambda: scheduler.redis.delete(f"{prefix}cancelled"), "a saved cancel")

    redis_server.fail_over(redis_server.master_of(prefix))

    wait_for_renewals(scheduler, [probe.wait_for_claim(running)])
    scheduler.wait_until(
        lambda: scheduler.redis.zscore(f"{prefix}cancelled", cancelled), "the cancel's return"
    )
    probe.cancel(running)
    assert warnings_of(worker) == []


def test_the_node_in_the_url_may_die_with_the_workers_keys_on_it(
    scheduler, redis_server, start_worker, probe, prefix
):
    named = redis_server.master_of(prefix)
    survivor = next(node for node in redis_server.masters() if node is not named)
    start_worker(probe.app, redis_url=named.url(), claim_timeout=1)
    cancelled, running = probe.start_job(), probe.start_job()
    key = probe.wait_for_claim(running)

    named.kill()
    order(survivor, "PUBLISH", CHANNEL, json.dumps({"OccurrenceId": cancelled.id}))

    assert cancelled.wait_until_finished().status is Status.CANCELLED
    wait_for_renewals(scheduler, [key])


@pytest.mark.slow
def test_claims_and_cancels_work_at_each_stage_of_a_resharding(
    scheduler, redis_server, start_worker, probe, prefix
):
    worker = start_worker(probe.app, claim_timeout=1)
    ending, moved, staying = (probe.start_job() for _ in range(3))
    keys = [probe.wait_for_claim(each) for each in (ending, moved, staying)]
    wait_for_renewals(scheduler, keys)
    target = next(n for n in redis_server.masters() if n is not redis_server.master_of(prefix))

    source, slot = redis_server.begin_move(prefix, target)
    redis_server.move_keys(source, target, [keys[1]])
    keys.append(probe.wait_for_claim(probe.start_job(target)))
    wait_for_renewals(scheduler, keys)
    probe.cancel(ending)
    scheduler.wait_until(lambda: scheduler.redis.hget(keys[0], "owner") == b"done", "its mark")
    redis_server.finish_move(source, target, slot)

    wait_for_renewals(scheduler, keys[1:])
    assert order(target, "ZRANGE", f"{prefix}cancelled", 0, -1) == [ending.id]
    assert warnings_of(worker) == []


def test_a_batch_that_empties_a_record_in_mid_resharding_fails_whole_and_so_is_sent_again(
    redis_server, prefix
):
    owner = redis_server.master_of(prefix)

    def apply(*arguments):
        calls = script.write_calls([Call("limit", "a", arguments)])
        return owner.client().eval(script.SCRIPT, 1, f"{prefix}limit:a", "channel", "me", *calls)

    apply("keep", "place", 60_000)
    target = next(each for each in redis_server.masters() if each is not owner)
    source, slot = redis_server.begin_move(prefix, target)

    try:
        with pytest.raises(ResponseError, match="non local key"):
            apply("release", "place")
    finally:
        redis_server.finish_move(source, target, slot)


def test_limits_keys_and_checkpoints_work_with_their_keys_on_two_nodes(
    scheduler, redis_server, start_worker, record_probe, prefix
):
    worker = start_worker(record_probe.app, claim_timeout=3)
    record_probe.begin()
    target = next(n for n in redis_server.masters() if n is not redis_server.master_of(prefix))

    source, slot = redis_server.begin_move(prefix, target)
    redis_server.move_keys(source, target, scheduler.redis.keys("*:limit:*")[:1])

    record_probe.finish()
    redis_server.finish_move(source, target, slot)
    assert warnings_of(worker) == []
