"""A set of ids that cannot grow without end, and takes little more memory than their text."""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from zlib import crc32

_BUCKETS = 4096
_SEPARATOR = b"\xff"  # UTF-8 never has this byte.


class BoundedSet:
    """The latest ids that were added, oldest first.

    An `OrderedDict` would spend four times a GUID's length on each. Here the ids that hash alike
    share one `bytearray`, with a separator on both sides of each.
    """

    def __init__(self, capacity: int = 10_000) -> None:
        self._capacity = capacity
        self._buckets: defaultdict[int, bytearray] = defaultdict(lambda: bytearray(_SEPARATOR))
        self._order = array("H")
        """The bucket of each id. A bucket's nth mention here stands for its nth id."""

    @property
    def is_full(self) -> bool:
        return len(self) == self._capacity

    def add(self, identifier: str) -> None:
        number, entry = _place(identifier)
        bucket = self._buckets[number]
        if entry not in bucket:
            bucket += entry[1:]
            self._order.append(number)
            if len(self._order) > self._capacity:
                oldest = self._buckets[self._order.pop(0)]
                del oldest[: oldest.index(_SEPARATOR, 1)]

    def discard(self, identifier: str) -> None:
        """This is quick for the oldest ids, and slow for the latest of many."""
        number, entry = _place(identifier)
        bucket = self._buckets[number]
        if (start := bucket.find(entry)) >= 0:
            position = -1
            for _ in range(bucket.count(_SEPARATOR, 0, start + 1)):
                position = self._order.index(number, position + 1)
            del self._order[position]
            del bucket[start : start + len(entry) - 1]

    def copy(self) -> "BoundedSet":
        copy = BoundedSet(self._capacity)
        copy._buckets.update((number, bucket[:]) for number, bucket in self._buckets.items())
        copy._order = self._order[:]
        return copy

    def __len__(self) -> int:
        return len(self._order)

    def __iter__(self) -> Iterator[str]:
        """The set must not change meanwhile."""
        starts: dict[int, int] = {}
        for number in self._order:
            bucket, start = self._buckets[number], starts.get(number, 1)
            end = bucket.index(_SEPARATOR, start)
            starts[number] = end + 1
            yield bucket[start:end].decode(errors="surrogatepass")

    def __contains__(self, identifier: object) -> bool:
        if not (self._order and isinstance(identifier, str)):
            return False
        number, entry = _place(identifier)
        return entry in self._buckets.get(number, b"")


def _place(identifier: str) -> tuple[int, bytes]:
    """The number of an id's bucket, and how the id looks in there."""
    text = identifier.encode(errors="surrogatepass")
    return crc32(text) % _BUCKETS, _SEPARATOR + text + _SEPARATOR
