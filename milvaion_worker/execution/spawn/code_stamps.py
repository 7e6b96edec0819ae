"""Tells whether the code on disk is still the code that the worker started with."""

import os
import sys
import zlib
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import NamedTuple


class Stamp(NamedTuple):
    size: int
    modified_ns: int
    checksum: int | None
    """Only of source files, which a checkout or a `touch` may rewrite without changing them."""

    def has_content_of(self, other: "Stamp") -> bool:
        return self == other or (self.checksum is not None and self.checksum == other.checksum)


_MISSING = Stamp(-1, 0, None)

Stamps = Mapping[bytes, Stamp]
"""By path. As bytes, a path that is not UTF-8 can travel in JSON too."""


def new_stamps(known: Stamps) -> dict[bytes, Stamp]:
    """The stamps of those files, known or imported here, that `known` lacks or has wrong."""
    stamps = {}
    for path in {*known, *_imported_files()}:
        if (stamp := _stamp(path, known.get(path))) != known.get(path):
            stamps[path] = stamp
    return stamps


class KnownCode:
    """The worker's record of its code."""

    def __init__(self, earlier: Stamps) -> None:
        self.stamps = new_stamps(earlier) | dict(earlier)

    def find_changes(self, reported: Stamps) -> list[str]:
        """A file that only job processes import is recorded when the first one reports it."""
        return sorted(
            os.fsdecode(path)
            for path, stamp in reported.items()
            if not self.stamps.setdefault(path, stamp).has_content_of(stamp)
        )


def _stamp(path: bytes, known: Stamp | None) -> Stamp:
    try:
        status = os.stat(path)
        if known and (known.size, known.modified_ns) == (status.st_size, status.st_mtime_ns):
            return known
        if not path.endswith(b".py"):
            return Stamp(status.st_size, status.st_mtime_ns, None)
        with open(path, "rb") as source:
            return Stamp(status.st_size, status.st_mtime_ns, zlib.crc32(source.read()))
    except OSError:
        return _MISSING


def _imported_files() -> Iterator[bytes]:
    for name, module in list(sys.modules.items()):
        is_standard = name.partition(".")[0] in sys.stdlib_module_names
        # Neither isinstance() nor getattr(), which would make a lazy module load itself.
        if not is_standard and issubclass(type(module), ModuleType):
            path = object.__getattribute__(module, "__dict__").get("__file__")
            if isinstance(path, str):
                yield os.fsencode(path)
