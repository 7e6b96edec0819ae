"""The versions of a workflow in Milvaion, and which of them is current."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from milvaion_worker.client.rest.definitions import Definitions
from milvaion_worker.client.rest.shapes import WorkflowRow
from milvaion_worker.client.rest.workflows.api import WorkflowApi
from milvaion_worker.client.rest.workflows.names import parts_of


class Version(NamedTuple):
    name: str
    number: int
    digest: str
    row: WorkflowRow

    @property
    def id(self) -> str:
        return self.row.id

    @property
    def title(self) -> str:
        return self.row.name or ""


@dataclass(frozen=True)
class Versions:
    """Of one workflow. The highest number comes first, and the oldest of its copies."""

    all: list[Version]

    @property
    def current(self) -> Version | None:
        return next((each for each in self.all if each.row.is_published), None)

    @property
    def next_number(self) -> int:
        return (self.current.number if self.current else 0) + 1

    def copies_of(self, number: int, digest: str) -> list[Version]:
        """Racing replicas may each create one."""
        return [each for each in self.all if (each.number, each.digest) == (number, digest)]

    def for_caller(self, digest: str | None) -> Version | None:
        """The version that a caller has declared, if it is there, or else the current one."""
        active = (each for each in self.all if each.digest == digest and each.row.is_active)
        return next(active, self.current)


@dataclass(frozen=True)
class Catalogue:
    """The workflows of one worker."""

    api: WorkflowApi
    worker_id: str

    async def all(self) -> dict[str, Versions]:
        """By lower-cased name."""
        return self._grouped(await self.api.with_prefix(self._prefix))

    async def versions_of(self, name: str) -> Versions:
        rows = await self.api.with_prefix(self._prefix, mentioning=f"/workflow/{name}:")
        return self._grouped(rows).get(name.lower(), Versions([]))

    @property
    def _prefix(self) -> str:
        return Definitions(self.worker_id).prefix("workflow")

    def _grouped(self, rows: Iterable[WorkflowRow]) -> dict[str, Versions]:
        found: list[Version] = []
        for row in sorted(filter(Definitions(self.worker_id).is_ours, rows), key=lambda r: r.id):
            if parts := parts_of(row.name):
                found.append(Version(*parts, row))
        groups: dict[str, Versions] = {}
        for version in sorted(found, key=lambda v: (v.number, v.digest), reverse=True):
            groups.setdefault(version.name.lower(), Versions([])).all.append(version)
        return groups
