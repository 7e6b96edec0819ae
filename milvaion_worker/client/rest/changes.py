"""One change to the job definitions in Milvaion, which can be shown as a plan or applied."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from milvaion_worker.client.rest.api import Api
from milvaion_worker.client.rest.shapes import JobRow
from milvaion_worker.errors import (
    NotFoundError,
    OutcomeUnknownError,
    RefusedError,
    UnavailableError,
)


@dataclass(frozen=True)
class Change:
    action: Literal["create", "update", "delete"]
    name: str
    reason: str
    job_id: str = ""
    fields: dict[str, Any] = field(default_factory=dict, repr=False)
    is_firing: bool = field(default=False, compare=False)

    def __str__(self) -> str:
        return f"{self.action} {self.name} ({self.reason})"

    async def make(self, api: Api) -> None:
        if self.action == "create":
            await api.create_job(self.fields)
        elif self.action == "update":
            await api.update_job(self.job_id, self.fields)
        else:
            await api.delete_job(self.job_id, pause_first=self.is_firing)


def removal(row: JobRow, reason: str) -> Change:
    is_firing = row.is_active and bool(row.cron_expression)
    return Change("delete", row.display_name or "", reason, row.id, is_firing=is_firing)


async def make_all(
    api: Api, changes: list[Change], on_change: Callable[[Change], object]
) -> list[RefusedError]:
    """Apply the changes. Refusals are returned, not raised, so that the other changes go ahead."""
    refusals = []
    for change in changes:
        try:
            await change.make(api)
        except NotFoundError:
            pass  # The job was deleted after the plan was made, so the next plan creates it.
        except RefusedError as error:
            refusals.append(RefusedError(f"Could not {change}: {error}"))
        except OutcomeUnknownError:
            # Safe to retry: the next sync looks a name up before creating it.
            raise UnavailableError(f"Milvaion failed to {change}.") from None
        else:
            on_change(change)
    return refusals


def raise_first(refusals: list[RefusedError]) -> None:
    if refusals:
        raise refusals[0]
