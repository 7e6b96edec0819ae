"""Cancels and claims follow the master that the Sentinels name."""

import contextlib
import json
import socket
import uuid

import pytest
import trustme

from tests.support.messages import Status
from tests.support.network import HOST, free_port
from tests.support.redis_clusters import MASTER_NAME, SentinelGroup, order
from tests.support.redis_server import PASSWORD, RedisServer, Sentinel
from tests.support.scheduler import KEY_PREFIX

CHANNEL = f"{KEY_PREFIX}cancellation_channel"


@pytest.fixture
def start_server(sandbox):
    with contextlib.ExitStack() as servers:

        def start(kind, *settings, **login):
            server = kind(sandbox, *settings, **login)
            server.start()
            servers.callback(server.kill)
            return server

        yield start


@pytest.fixture
def start_sentinel(start_server, redis_server):
    """A lone Sentinel, which by default watches the usual Redis."""

    def start(*settings, port=redis_server.port, **login):
        watch = f"sentinel monitor {MASTER_NAME} {HOST} {port} 2"
        return start_server(Sentinel, watch, *settings, **login)

    return start


def url_of(*ports, login=f":{PASSWORD}", path=MASTER_NAME, scheme="redis"):
    return f"{scheme}+sentinel://{login}@{','.join(f'{HOST}:{port}' for port in ports)}/{path}"


def count_subscribers(node):
    return order(node, "PUBSUB", "NUMSUB", CHANNEL)[1]


class TestFailover:
    @pytest.fixture
    def redis_server(self, sandbox):
        group = SentinelGroup(sandbox, replicas=1)
        yield group
        group.stop()

    def test_limits_keys_and_checkpoints_outlast_one(
        self, scheduler, redis_server, start_worker, record_probe
    ):
        _, new = redis_server.nodes
        start_worker(record_probe.app, claim_timeout=3)
        record_probe.begin()
        scheduler.wait_until(lambda: order(new, "KEYS", "*:checkpoint:*"), "replication")

        redis_server.fail_over()

        record_probe.finish()

    def test_a_planned_one_is_followed_at_once_and_no_cancel_is_missed(
        self, scheduler, redis_server, start_worker, probe
    ):
        old, new = redis_server.nodes
        worker = start_worker(probe.app)
        told_old, told_new, running = (probe.start_job() for _ in range(3))

        redis_server.fail_over()
        scheduler.wait_until(lambda: count_subscribers(new), "a subscriber on the new master")
        order(new, "PUBLISH", CHANNEL, json.dumps({"OccurrenceId": told_new.id}))
        order(new, "DEL", probe.wait_for_claim(running, new))
        probe.wait_for_claim(running, new)
        order(old, "PUBLISH", CHANNEL, json.dumps({"OccurrenceId": told_old.id}))

        assert order(old, "ROLE")[0] == "master"
        for occurrence in (told_old, told_new):
            assert occurrence.wait_until_finished().status is Status.CANCELLED
        assert "No connection" not in worker.output

    def test_claims_and_cancels_that_died_with_the_master_are_written_again(
        self, scheduler, redis_server, start_worker, probe
    ):
        old, new = redis_server.nodes
        key, cancelled = f"{KEY_PREFIX}python:{scheduler.worker_id}:cancelled", str(uuid.uuid4())
        start_worker(probe.app)
        order(new, "CONFIG", "SET", "masterauth", "wrong")  # So replication cannot resume.
        order(old, "CLIENT", "KILL", "TYPE", "replica")
        running = probe.start_job()
        scheduler.publish_cancellation({"OccurrenceId": cancelled})
        scheduler.wait_until(lambda: order(old, "ZSCORE", key, cancelled), "the cancel's saving")
        assert order(new, "KEYS", "*:c*") == []

        old.kill()

        probe.wait_for_claim(running, new)
        scheduler.wait_until(lambda: order(new, "ZSCORE", key, cancelled), "the cancel's return")
        probe.cancel(running)


@pytest.mark.parametrize(
    ("sentinel_password", "login", "query"),
    [
        (PASSWORD, f":{PASSWORD}", ""),
        (None, f":{PASSWORD}", ""),
        (PASSWORD, f"no-keys:{PASSWORD}", ""),
        ("other", f":{PASSWORD}", "?sentinel_password=other"),
    ],
    ids=["the same password", "none", "the password without the user", "its own"],
)
def test_a_sentinel_may_have_any_usual_login(
    scheduler, redis_server, start_sentinel, start_worker, probe, sentinel_password, login, query
):
    redis_server.url_without("keys")
    sentinel = start_sentinel(password=sentinel_password)

    start_worker(probe.app, redis_url=url_of(sentinel.port, login=login) + query)

    probe.cancel(probe.start_job())


def test_an_acl_user_needs_only_three_commands_of_a_sentinel_and_may_choose_a_database(
    scheduler, redis_server, start_sentinel, start_worker, probe
):
    redis_server.url_without("keys")
    allowed = "+sentinel|master +sentinel|replicas +sentinel|get-master-addr-by-name"
    sentinel = start_sentinel(password="other")
    order(sentinel, "ACL", "SETUSER", "no-keys", "on", f">{PASSWORD}", *allowed.split())
    url = url_of(sentinel.port, login=f"no-keys:{PASSWORD}", path=f"{MASTER_NAME}/3")

    start_worker(probe.app, redis_url=url)

    with redis_server.client(db=3) as database:
        assert database.keys() == [f"{KEY_PREFIX}python:{scheduler.worker_id}:fleet".encode()]


def test_sentinels_that_are_down_silent_or_behind_are_passed_over(
    start_sentinel, start_worker, probe
):
    behind = start_sentinel(port=free_port())
    informed = start_sentinel(f"sentinel config-epoch {MASTER_NAME} 1")
    with socket.create_server((HOST, 0)) as silent:
        ports = (free_port(), silent.getsockname()[1], behind.port, informed.port)
        worker = start_worker(probe.app, redis_url=url_of(*ports))

        probe.cancel(probe.start_job())

    assert "No connection" not in worker.output


def test_a_worker_stays_with_its_master_while_no_sentinel_answers(
    scheduler, start_sentinel, start_worker, start_proxy, probe
):
    proxy = start_proxy(start_sentinel(password=None).port)
    worker = start_worker(probe.app, redis_url=url_of(proxy.port))

    tries = proxy.connections_seen + 2
    proxy.go_down()
    scheduler.wait_until(lambda: proxy.connections_seen >= tries, "the worker to ask in vain")

    probe.cancel(probe.start_job())
    assert "No connection" not in worker.output


@pytest.mark.parametrize(
    ("mistake", "expected"),
    [
        ("name", f"knows no master named 'other'. It watches '{MASTER_NAME}'."),
        ("port", "is not a Sentinel"),
        ("the Sentinel's password", "add ?sentinel_username=...&sentinel_password=..."),
        ("the master's password", "Redis refused the login"),
    ],
)
def test_a_mistake_in_the_url_stops_a_starting_worker_and_is_named(
    redis_server, start_sentinel, start_worker, probe, mistake, expected
):
    port = start_sentinel().port
    url = {
        "name": url_of(port, path="other"),
        "port": url_of(redis_server.port),
        "the Sentinel's password": url_of(port, login=":hunter2"),
        "the master's password": url_of(port, login=":hunter2") + f"?sentinel_password={PASSWORD}",
    }[mistake]

    worker = start_worker(probe.app, redis_url=url, wait=False)

    assert worker.wait_for_exit() != 0
    assert expected in worker.output
    assert "hunter2" not in worker.output


def test_tls_covers_the_sentinels_and_the_master(
    start_server, start_sentinel, start_worker, probe, tmp_path
):
    authority, trusted, own = trustme.CA(), tmp_path / "ca.pem", tmp_path / "server.pem"
    authority.cert_pem.write_to_path(trusted)
    authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(own)
    tls = (f"tls-cert-file {own}", f"tls-key-file {own}", "tls-auth-clients no")
    master_port, sentinel_port = free_port(), free_port()
    master = start_server(RedisServer, f"tls-port {master_port}", *tls)
    start_sentinel(f"tls-port {sentinel_port}", *tls, port=master_port)
    url = url_of(sentinel_port, scheme="rediss")

    distrustful = start_worker(probe.app, redis_url=url)
    distrustful.stop()
    start_worker(probe.app, redis_url=f"{url}?ssl_ca_certs={trusted}")

    assert "certificate verify failed" in distrustful.output
    probe.start_job(master)
    assert count_subscribers(master) == 1
