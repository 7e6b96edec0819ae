"""The names of our workflows in Milvaion. Every later release must read them.

Milvaion changes no graph while a run is open, and a run reads its workflow's present settings. So a
version is never edited: each change makes a new workflow, `{worker}/workflow/{name}:v{n}-{digest}`.
The highest number is current, so going back to an old graph needs no update either.
"""

import re

from milvaion_worker.client.rest.definitions import Definitions

_TITLE = re.compile(r"[^/]+/workflow/([^:]+):v([0-9]{1,9})-([0-9a-f]{12})")


def label_of(worker_id: str, name: str, number: int, digest: str) -> dict[str, str]:
    ours = Definitions(worker_id)
    return {"name": f"{ours.prefix('workflow')}{name}:v{number}-{digest}", "tags": ours.tag}


def parts_of(title: str | None) -> tuple[str, int, str] | None:
    """The declared name, the number and the digest."""
    parts = _TITLE.fullmatch(title or "")
    return (parts[1], int(parts[2]), parts[3]) if parts else None
