"""Asks the Sentinels where their master is.

redis-py's `Sentinel` believes the first one that answers, and asks again only when a connection
breaks. After a planned failover, its clients therefore stay with the old master for about 10 s.
"""

import asyncio
from contextlib import suppress
from typing import NamedTuple

from redis.exceptions import NoPermissionError, ResponseError

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.options.redis_url import SentinelUrl
from milvaion_worker.runtime.redis.connection import (
    Address,
    Connection,
    Settings,
    as_dict,
    read_settings,
    refusals_as_outages,
    without,
)
from milvaion_worker.runtime.redis.topology import Mode, Topology

_ANSWER_TIMEOUT = 2.0
_REFRESH_INTERVAL = 1.0
_LOGIN = ("username", "password")
_OWN_LOGIN = ("sentinel_username", "sentinel_password")


class _View(NamedTuple):
    epoch: int
    """Each failover raises the epoch."""
    master: Address
    nodes: frozenset[Address]


class SentinelDiscovery:
    def __init__(self, url: SentinelUrl) -> None:
        given = read_settings(url.plain_url)
        self.settings = without(given, *_OWN_LOGIN)
        anonymous = without(self.settings, "db", *_LOGIN)
        logins = [anonymous | login for login in _possible_logins(given)]
        self._sentinels = [
            _Sentinel(Address(*address), url.master_name, logins) for address in url.sentinels
        ]

    async def discover(self) -> Topology:
        answers = await asyncio.gather(*(sentinel.ask() for sentinel in self._sentinels))
        if not (views := [answer for answer in answers if isinstance(answer, _View)]):
            raise _combine_errors([answer for answer in answers if isinstance(answer, Exception)])
        latest = max(views, key=lambda view: view.epoch)
        subscribe_at = (latest.master, *sorted(latest.nodes - {latest.master}))
        return Topology(Mode.SENTINEL, latest.master, subscribe_at, _REFRESH_INTERVAL)

    async def close(self) -> None:
        for sentinel in self._sentinels:
            await sentinel.close()


class _Sentinel:
    def __init__(self, address: Address, master_name: str, logins: list[Settings]) -> None:
        self._address = address
        self._master_name = master_name
        self._connections = [Connection(settings, address) for settings in logins]
        """A connection for each possible login. The one that worked last comes first."""

    async def ask(self) -> _View | Exception:
        try:
            with refusals_as_outages():
                async with asyncio.timeout(_ANSWER_TIMEOUT):
                    return await self._ask_with_any_login()
        except (OSError, ConfigurationError) as error:
            return error

    async def close(self) -> None:
        for connection in self._connections:
            await connection.close()

    async def _ask_with_any_login(self) -> _View:
        for connection in self._connections[:]:
            try:
                view = await self._read_view(connection)
            except (ConfigurationError, NoPermissionError):
                await connection.close()
            except ResponseError as refusal:
                raise await self._explain(refusal, connection) from None
            else:
                self._connections.sort(key=lambda each: each is not connection)
                return view
        raise ConfigurationError(
            f"The Sentinel at {self._address} refused the login. Correct the user and password in "
            "redis_url (MILVAION_REDIS_URL), and let them run SENTINEL MASTER, SENTINEL REPLICAS "
            "and SENTINEL GET-MASTER-ADDR-BY-NAME. If the Sentinels have a login of their own, "
            "add ?sentinel_username=...&sentinel_password=... to the URL."
        )

    async def _read_view(self, connection: Connection) -> _View:
        name = self._master_name
        about = as_dict(await connection.execute("SENTINEL", "MASTER", name))
        # Until a failover is over, only this command names the replica that was promoted.
        host, port = await connection.execute("SENTINEL", "GET-MASTER-ADDR-BY-NAME", name)
        replicas = map(as_dict, await connection.execute("SENTINEL", "REPLICAS", name))
        # A Sentinel lists a replica for ever, however long it has been gone.
        nodes = [about, *(each for each in replicas if b"s_down" not in each[b"flags"])]
        return _View(
            int(about[b"config-epoch"]),
            Address(host.decode(), int(port)),
            frozenset(Address(node[b"ip"].decode(), int(node[b"port"])) for node in nodes),
        )

    async def _explain(self, refusal: ResponseError, connection: Connection) -> Exception:
        if str(refusal).startswith("unknown command"):
            return ConfigurationError(
                f"{self._address} is not a Sentinel. List the Sentinels in redis_url "
                "(MILVAION_REDIS_URL). Their port is usually 26379."
            )
        if not str(refusal).startswith("No such master"):
            return refusal
        watched = ""
        with suppress(ResponseError):
            masters = map(as_dict, await connection.execute("SENTINEL", "MASTERS"))
            names = sorted(repr(master[b"name"].decode(errors="replace")) for master in masters)
            watched = f" It watches {', '.join(names) or 'none'}."
        return ConfigurationError(
            f"The Sentinel at {self._address} knows no master named {self._master_name!r}."
            f"{watched} Correct the name after the hosts in redis_url (MILVAION_REDIS_URL)."
        )


def _possible_logins(given: Settings) -> list[Settings]:
    """Sentinels often have no login, or the master's password without its ACL users."""
    user, password = map(given.get, _OWN_LOGIN if "sentinel_password" in given else _LOGIN)
    pairs = dict.fromkeys([(None, None), (user, password), (None, password)])
    return [dict(zip(_LOGIN, pair, strict=True)) for pair in pairs]


def _combine_errors(errors: list[Exception]) -> Exception:
    """A mistake stops a starting worker only if no Sentinel is away that might know better."""
    mistakes = [error for error in errors if isinstance(error, ConfigurationError)]
    if len(mistakes) == len(errors):
        return mistakes[0]
    return ConnectionError(str(mistakes[0])) if mistakes else errors[0]
