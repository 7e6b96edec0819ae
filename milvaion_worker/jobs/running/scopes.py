"""Open dependencies and hooks, and close them in reverse order."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
)
from typing import Any

from milvaion_worker.jobs.registration.signature import Dependency, Factory, is_generator
from milvaion_worker.jobs.running.context import JobContext

Opening = Callable[[Factory], AbstractAsyncContextManager[Any]]
"""Held while a dependency is opened, so that jobs which run side by side do not each open it."""


class Scope:
    """The dependencies that end together: those of one job, or those of one process."""

    def __init__(self, ctx: JobContext | None = None, process: "Scope | None" = None) -> None:
        self.exits = AsyncExitStack()
        self._values: dict[Factory, Any] = {}
        self.opening: Opening = nullcontext
        self._ctx = ctx
        self._process = process or self

    async def provide(self, dependencies: Mapping[str, Dependency]) -> dict[str, Any]:
        return {name: await self._value_of(wanted) for name, wanted in dependencies.items()}

    async def _value_of(self, dependency: Dependency) -> Any:
        factory = dependency.marker.factory
        owner = self._process if dependency.marker.scope == "process" else self
        if factory not in owner._values:
            arguments = await self.provide(dependency.dependencies)
            if dependency.context_parameter:
                arguments[dependency.context_parameter] = self._ctx
            async with owner.opening(factory):
                if factory not in owner._values:
                    owner._values[factory] = await owner._open(factory, factory(**arguments))
        return owner._values[factory]

    async def _open(self, factory: Factory, made: Any) -> Any:
        if inspect.isasyncgen(made):
            return await self._enter_async(asynccontextmanager(lambda: made)())
        if inspect.isgenerator(made) or is_generator(factory):
            # Possibly under @contextmanager or @asynccontextmanager already.
            if isinstance(made, AbstractAsyncContextManager):
                return await self._enter_async(made)
            return enter(self.exits, made)
        return await made if inspect.iscoroutine(made) else made

    async def _enter_async(self, manager: AbstractAsyncContextManager[Any]) -> Any:
        async def leave(*error: Any) -> None:
            await manager.__aexit__(*error)

        value = await manager.__aenter__()
        self.exits.push_async_exit(leave)
        return value


def enter(exits: ExitStack | AsyncExitStack, made: Any) -> Any:
    """Enter a generator or a context manager that sees the job's exception but cannot swallow it.

    One that rolls back and forgets to raise again must not turn a failure into Completed.
    """
    manager = made if isinstance(made, AbstractContextManager) else contextmanager(lambda: made)()

    def leave(*error: Any) -> None:
        manager.__exit__(*error)

    value = manager.__enter__()
    exits.push(leave)
    return value
