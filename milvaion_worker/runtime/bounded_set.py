"""A set that cannot grow without end."""

from collections import OrderedDict
from collections.abc import Iterator

MOST_REMEMBERED = 10_000


class BoundedSet:
    """The latest ids that were added."""

    def __init__(self) -> None:
        self._ids: OrderedDict[str, None] = OrderedDict()

    def add(self, identifier: str) -> None:
        self._ids[identifier] = None
        if len(self._ids) > MOST_REMEMBERED:
            self._ids.popitem(last=False)

    def discard(self, identifier: str) -> None:
        self._ids.pop(identifier, None)

    def __iter__(self) -> Iterator[str]:
        return iter(self._ids)

    def __contains__(self, identifier: str) -> bool:
        return identifier in self._ids
