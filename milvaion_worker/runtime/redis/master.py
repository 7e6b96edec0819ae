"""Runs scripts on the server that holds the worker's keys, also while they are resharded."""

from collections.abc import Awaitable, Callable, Sequence
from functools import cache
from hashlib import sha1
from typing import Any, Self

from redis import exceptions

from milvaion_worker.runtime.redis.connection import Address, Argument, Connection, Settings
from milvaion_worker.runtime.redis.topology import Mode, Topology

_Execute = Callable[..., Awaitable[Any]]

_CODES: dict[type, str] = {
    exceptions.AskError: "ASK",
    exceptions.MovedError: "MOVED",
    exceptions.TryAgainError: "TRYAGAIN",
}


class Moved(ConnectionError):
    def __init__(self, address: Address) -> None:
        super().__init__(f"the worker's keys have moved to {address}")
        self.address = address


class KeysOnDifferentNodes(exceptions.ResponseError):
    """The slot is being resharded, and the keys of a script are not all on one node."""


class Master:
    def __init__(self, settings: Settings, topology: Topology) -> None:
        self.is_cluster = topology.mode is Mode.CLUSTER
        self._settings = settings
        self._address = topology.master
        self._connection = Connection(settings, topology.master)
        self._importers: dict[Address, Connection] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Another command would connect again."""
        for connection in (self._connection, *self._importers.values()):
            await connection.close()

    async def execute(self, *command: Argument) -> Any:
        return await self._route(lambda execute: execute(*command))

    async def evaluate(self, script: str, keys: Sequence[str], *arguments: Argument) -> Any:
        async def call(execute: _Execute) -> Any:
            command = ("EVALSHA", _digest(script), len(keys), *keys, *arguments)
            try:
                return await execute(*command)
            except exceptions.NoScriptError:
                await execute("SCRIPT", "LOAD", script)
                return await execute(*command)

        return await self._route(call)

    async def _route(self, call: Callable[[_Execute], Awaitable[Any]]) -> Any:
        try:
            return await self._follow_redirection(call)
        except exceptions.ResponseError as refusal:
            if "non local key" not in str(refusal):
                raise
        # The script has deleted its key in mid-resharding, and may write it only on the importer.
        return await self._follow_redirection(call)

    async def _follow_redirection(self, call: Callable[[_Execute], Awaitable[Any]]) -> Any:
        try:
            try:
                return await call(self._connection.execute)
            except exceptions.ResponseError as refusal:
                if not (importer := self._read_target(refusal, "ASK")):
                    raise
            return await call(self._connect_to(importer).execute_asking)
        except exceptions.ResponseError as refusal:
            if new_master := self._read_target(refusal, "MOVED"):
                raise Moved(new_master) from None
            if _words_of(refusal)[0] == "TRYAGAIN":
                raise KeysOnDifferentNodes(str(refusal)) from None
            raise

    def _connect_to(self, address: Address) -> Connection:
        """The node that the slot is being moved to, which has the keys that are new or moved."""
        if address not in self._importers:
            self._importers[address] = Connection(self._settings, address)
        return self._importers[address]

    def _read_target(self, refusal: exceptions.ResponseError, code: str) -> Address | None:
        words = _words_of(refusal)
        if not (self._address and words[0] == code):
            return None
        host, _, port = words[-1].rpartition(":")
        return Address(host or self._address.host, int(port))


def _words_of(refusal: exceptions.ResponseError) -> list[str]:
    """Newer releases of redis-py move the first word, which is the code, into the error's type."""
    return f"{_CODES.get(type(refusal), '')} {refusal}".strip().split(" ")


@cache
def _digest(script: str) -> str:
    return sha1(script.encode(), usedforsecurity=False).hexdigest()
