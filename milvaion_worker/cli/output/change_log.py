"""What a command has changed in Milvaion, or would change."""

from collections.abc import Iterable
from typing import Any

from milvaion_worker.cli.output.terminal import echo, paint
from milvaion_worker.client.rest.changes import Change


class ChangeLog:
    """Prints each change at once, so that a later failure does not hide what was already done."""

    def __init__(self, *, is_shown: bool) -> None:
        self.changes: list[dict[str, Any]] = []
        self._is_shown = is_shown

    def made(self, change: Change) -> None:
        self._add(change, "Done:", done=True)

    def planned(self, changes: Iterable[Change], flag: str) -> None:
        for change in changes:
            self._add(change, f"{flag} would", done=False)

    def kept(self, change: Change, why: str) -> None:
        self._add(change, f"{why}, so it could not", done=False)

    def show(self, line: str, *, bold: bool = False) -> None:
        if self._is_shown:
            echo(paint(line, bold=bold))

    def _add(self, change: Change, lead: str, *, done: bool) -> None:
        facts = {"action": change.action, "name": change.name, "reason": change.reason}
        self.changes.append(facts | {"done": done})
        self.show(f"{lead} {change}")
