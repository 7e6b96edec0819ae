"""Private groups of Redis servers that fail over: a master behind Sentinel, and a Redis Cluster."""

import abc
import contextlib
import secrets
from functools import partial

import redis
from redis.backoff import NoBackoff
from redis.exceptions import RedisClusterException
from redis.retry import Retry

from tests.support.network import HOST, free_port
from tests.support.redis_server import PASSWORD, RedisServer, Sentinel
from tests.support.waiting import Waiter

MASTER_NAME = "milvaion"
SLOTS = 16384

_FAILURE_TIMEOUT_MS = 1000
_REPLICATION = (f"masterauth {PASSWORD}", "repl-diskless-sync-delay 0")
_ONE_TRY = {"socket_timeout": 2, "socket_connect_timeout": 2, "retry": Retry(NoBackoff(), 0)}


def ask(server, *command):
    """The reply as Redis sent it, or `None` if the server is away or refuses."""
    with contextlib.suppress(redis.RedisError):
        return order(server, *command)
    return None


def order(server, *command):
    with server.client(decode_responses=True, **_ONE_TRY) as client:
        client.response_callbacks.clear()
        return client.execute_command(*command)


def _as_dict(reply):
    return dict(zip(reply[::2], reply[1::2], strict=True))


def _role(node):
    return ask(node, "ROLE") or [None]


def _replicates(replica, master):
    return _role(replica)[:4] == ["slave", HOST, master.port, "connected"]


class _Group(abc.ABC):
    nodes: list[RedisServer]
    """The servers that hold data. One that is started again rejoins."""

    @abc.abstractmethod
    def masters(self):
        """The nodes that are masters now. One that is down is left out."""

    @abc.abstractmethod
    def connect(self):
        """A redis-py client for the masters of this moment."""

    @abc.abstractmethod
    def is_healthy(self):
        """Whether all servers are up and agree, and each replica is in sync."""

    def client(self):
        return _Client(self)

    def wait_until_healthy(self):
        self._wait(self.is_healthy, f"the {type(self).__name__} to be healthy")

    def stop(self):
        for node in self.nodes:
            node.stop()

    def _wait(self, check, what):
        waiter = Waiter()
        waiter.witnesses.append(lambda: "\n".join(f"{n.port}: {_role(n)}" for n in self.nodes))
        return waiter.until(check, what)


class SentinelGroup(_Group):
    def __init__(self, sandbox, replicas=2, sentinel_password=PASSWORD):
        master = RedisServer(sandbox, *_REPLICATION)
        following = (*_REPLICATION, f"replicaof {HOST} {master.port}")
        self.nodes = [master, *(RedisServer(sandbox, *following) for _ in range(replicas))]
        watching = (
            f"sentinel monitor {MASTER_NAME} {HOST} {master.port} 2",
            f"sentinel auth-pass {MASTER_NAME} {PASSWORD}",
            f"sentinel down-after-milliseconds {MASTER_NAME} {_FAILURE_TIMEOUT_MS}",
            # After a split vote, the next election comes after twice this time.
            f"sentinel failover-timeout {MASTER_NAME} {3 * _FAILURE_TIMEOUT_MS}",
        )
        self.sentinels = [
            Sentinel(sandbox, *watching, password=sentinel_password) for _ in range(3)
        ]

    def start(self):
        """Also starts again whichever servers are down."""
        for node in self.nodes:
            node.start()
        # A Sentinel asks the master for its replicas at once, and then only now and then.
        self._wait(
            lambda: all(_role(n)[0] == "master" or "connected" in _role(n) for n in self.nodes),
            "the replicas to connect",
        )
        for sentinel in self.sentinels:
            sentinel.start()
            order(sentinel, "SENTINEL", "DEBUG", "INFO-PERIOD", _FAILURE_TIMEOUT_MS)
        self.wait_until_healthy()

    def stop(self):
        for sentinel in self.sentinels:
            sentinel.stop()
        super().stop()

    def url(self, *, ports=None, user="", password=PASSWORD, name=MASTER_NAME):
        ports = ports or [sentinel.port for sentinel in self.sentinels]
        hosts = ",".join(f"{HOST}:{port}" for port in ports)
        return f"redis+sentinel://{user}:{password}@{hosts}/{name}"

    def masters(self):
        views = filter(None, map(self._view_of, self.sentinels))
        latest = max(views, key=lambda view: int(view["config-epoch"]), default={"port": 0})
        named = [node for node in self.nodes if node.port == int(latest["port"])]
        return [node for node in named if _role(node)[0] == "master"]

    def connect(self):
        return self._wait(self.masters, "a master")[0].client(**_ONE_TRY)

    def fail_over(self):
        """Return once a replica is the master. The old one takes writes for about 10 s more."""
        (old,) = self._wait(self.masters, "a master")
        self._wait(
            lambda: any(ask(each, "SENTINEL", "FAILOVER", MASTER_NAME) for each in self.sentinels),
            "a Sentinel to begin the failover",
        )
        self._wait(lambda: self.masters() not in ([], [old]), "another master")

    def is_healthy(self):
        return any(
            all(_replicates(node, master) for node in self.nodes if node is not master)
            and all(self._is_ready(sentinel, master) for sentinel in self.sentinels)
            for master in self.masters()
        )

    def _view_of(self, sentinel):
        view = _as_dict(ask(sentinel, "SENTINEL", "MASTER", MASTER_NAME) or [])
        # During a failover, only this command names the replica that has been promoted.
        address = ask(sentinel, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", MASTER_NAME)
        return view and address and view | {"port": address[1]}

    def _is_ready(self, sentinel, master):
        """Whether the Sentinel knows all that it needs for a failover."""
        view = self._view_of(sentinel) or {}
        replicas = map(_as_dict, ask(sentinel, "SENTINEL", "REPLICAS", MASTER_NAME) or [])
        return (
            (view.get("flags"), view.get("port")) == ("master", str(master.port))
            and int(view["num-other-sentinels"]) == len(self.sentinels) - 1
            and [(each["flags"], each["master-link-status"]) for each in replicas]
            == [("slave", "ok")] * (len(self.nodes) - 1)
        )


class _ClusterNode(RedisServer):
    def __init__(self, sandbox):
        self.bus_port = free_port()
        super().__init__(
            sandbox,
            *_REPLICATION,
            "cluster-enabled yes",
            f"cluster-port {self.bus_port}",
            f"cluster-node-timeout {_FAILURE_TIMEOUT_MS}",
            # With so short a timeout, a replica would soon count as too stale to be promoted.
            "cluster-replica-validity-factor 0",
            "cluster-allow-replica-migration no",
            # A replica that has never received a byte is left out of CLUSTER SLOTS.
            "repl-ping-replica-period 1",
        )

    @property
    def id(self):
        return order(self, "CLUSTER", "MYID")


class RedisCluster(_Group):
    def __init__(self, sandbox, shards=3, replicas=0):
        """`replicas` is the number for each shard."""
        self.nodes = [_ClusterNode(sandbox) for _ in range(shards * (1 + replicas))]
        self._shards = shards
        self._is_formed = False

    def start(self):
        """Also starts again whichever nodes are down."""
        for node in self.nodes:
            node.start()
        if not self._is_formed:
            self._form()
            self._is_formed = True
        self.wait_until_healthy()

    def url(self, **login):
        """It names only the first node."""
        return self.nodes[0].url(**login)

    def masters(self):
        return [node for node in self.nodes if _role(node)[0] == "master"]

    def master_of(self, key):
        def find():
            for node in self.masters():
                slot = ask(node, "CLUSTER", "KEYSLOT", key)
                for first, last, (_, port, *_), *_ in ask(node, "CLUSTER", "SLOTS") or []:
                    if first <= slot <= last and port == node.port:
                        return node
            return None

        return self._wait(find, f"a master of {key}")

    def connect(self):
        first = self._wait(self.masters, "a master")[0]
        return redis.RedisCluster(HOST, first.port, password=PASSWORD, protocol=2, **_ONE_TRY)

    def fail_over(self, master=None):
        """Return once a replica has taken the master's place. By default, in every shard."""
        for old in [master] if master else self.masters():
            self._wait(partial(self._promote_replica_of, old), f"a replica to replace {old.port}")

    def begin_move(self, key, target):
        """Begin to reshard the key's slot. Return its master and its number."""
        source = self.master_of(key)
        slot = order(source, "CLUSTER", "KEYSLOT", key)
        order(target, "CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
        order(source, "CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)
        return source, slot

    def move_keys(self, source, target, keys):
        order(source, "MIGRATE", HOST, target.port, "", 0, 5000, "AUTH", PASSWORD, "KEYS", *keys)

    def finish_move(self, source, target, slot):
        while keys := order(source, "CLUSTER", "GETKEYSINSLOT", slot, 100):
            self.move_keys(source, target, keys)
        for node in (target, source):
            order(node, "CLUSTER", "SETSLOT", slot, "NODE", target.id)

    def reshard(self, key):
        """Move the key's slot to another master."""
        source = self.master_of(key)
        target = secrets.choice([node for node in self.masters() if node is not source])
        _, slot = self.begin_move(key, target)
        self.finish_move(source, target, slot)

    def is_healthy(self):
        masters = self.masters()
        views = [self._view_of(node) for node in self.nodes]
        return (
            len(masters) == self._shards
            and all(node in masters or "connected" in _role(node) for node in self.nodes)
            and all("cluster_state:ok" in (ask(n, "CLUSTER", "INFO") or "") for n in self.nodes)
            and all(view == views[0] for view in views)
            and [flags for _, flags, *_ in views[0] if flags in ("master", "slave")]
            == ["master" if node in masters else "slave" for node in self._by_address()]
        )

    def _by_address(self):
        return sorted(self.nodes, key=lambda node: node.port)

    def _view_of(self, node):
        """The address, flags, master and slots of each node, as this node sees them."""
        rows = map(str.split, (ask(node, "CLUSTER", "NODES") or "").splitlines())
        return sorted((row[1], row[2].removeprefix("myself,"), row[3], row[8:]) for row in rows)

    def _form(self):
        masters, replicas = self.nodes[: self._shards], self.nodes[self._shards :]
        for number, master in enumerate(masters):
            first, end = (SLOTS * each // self._shards for each in (number, number + 1))
            order(master, "CLUSTER", "ADDSLOTSRANGE", first, end - 1)
            order(master, "CLUSTER", "SET-CONFIG-EPOCH", number + 1)
        for number, node in enumerate(self.nodes):
            for other in self.nodes[:number]:
                order(node, "CLUSTER", "MEET", HOST, other.port, other.bus_port)
        for number, replica in enumerate(replicas):
            replicate = partial(
                ask, replica, "CLUSTER", "REPLICATE", masters[number % self._shards].id
            )
            self._wait(replicate, "a replica to meet its master")

    def _promote_replica_of(self, master):
        for node in self.nodes:
            if _replicates(node, master) and ask(node, "CLUSTER", "FAILOVER"):
                return self._wait(lambda: _role(master)[0] == "slave", "the old master to yield")
        return False


class _Client:
    """Has redis-py's commands. Each goes to the masters of its moment, and outwaits a failover."""

    def __init__(self, group):
        self._group = group

    def __getattr__(self, command):
        def call(*arguments, **settings):
            def attempt():
                with contextlib.suppress(*outages), self._group.connect() as client:
                    return [getattr(client, command)(*arguments, **settings)]
                return None

            return Waiter().until(attempt, f"Redis to answer {command}")[0]

        outages = (
            redis.ConnectionError,
            redis.TimeoutError,
            redis.ReadOnlyError,
            redis.exceptions.ClusterError,
            RedisClusterException,
        )
        return call

    def publish(self, channel, message):
        """Return how many subscribers it reaches. Redis counts only those of one node."""
        is_cluster = isinstance(self._group, RedisCluster)
        reached = self._group.nodes if is_cluster else self._group.masters()
        counts = [(node, ask(node, "PUBSUB", "NUMSUB", channel)) for node in reached]
        live = [(node, reply[1]) for node, reply in counts if reply]
        if not live or ask(secrets.choice(live)[0], "PUBLISH", channel, message) is None:
            return 0
        return sum(count for _, count in live)

    def keys(self, pattern="*"):
        found = (ask(master, "KEYS", pattern) or [] for master in self._group.masters())
        return [key.encode() for keys in found for key in keys]

    def close(self):
        """It keeps no connection."""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
