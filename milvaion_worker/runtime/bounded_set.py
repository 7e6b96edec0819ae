"""A set that cannot grow without end."""

from collections import OrderedDict

_REMEMBERED = 10_000


class BoundedSet:
    """The latest ids that were added."""

    def __init__(self) -> None:
        self._ids: OrderedDict[str, None] = OrderedDict()

    def add(self, identifier: str) -> None:
        self._ids[identifier] = None
        if len(self._ids) > _REMEMBERED:
            self._ids.popitem(last=False)

    def __contains__(self, identifier: str) -> bool:
        return identifier in self._ids
