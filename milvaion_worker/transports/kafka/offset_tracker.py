"""Which records of a partition are finished, and how a commit says so.

A commit names the first unfinished offset. Its metadata lists the finished ones above that, so
that a crash behind one slow job does not run them all again:

    mw1:<offset>:<open>,<finished>,<open>,<finished>...

The numbers are the lengths of alternating runs of records, starting at the offset.
"""

import re
from collections import deque
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

_FORMAT = "mw1"
_NUMBER = "[0-9]{1,18}"
_METADATA = re.compile(rf"{_FORMAT}:({_NUMBER}):({_NUMBER},{_NUMBER}(?:,{_NUMBER},{_NUMBER})*)")
_LONGEST_METADATA = 4000
"""A broker accepts 4,096 bytes. Finished records that do not fit may run again."""


class Commit(NamedTuple):
    offset: int
    metadata: str


class OffsetTracker:
    def __init__(self, last_commit: Commit | None) -> None:
        self.next_offset = last_commit.offset if last_commit else 0
        self._open: dict[int, None] = {}
        self._finished_ahead = deque(_read_finished(last_commit) if last_commit else ())

    def receive(self, offset: int) -> bool:
        """Offsets come in rising order. Says whether the record still has to run."""
        self.next_offset = offset + 1
        ahead = self._finished_ahead
        while ahead and ahead[0].stop <= offset:
            ahead.popleft()
        if ahead and offset in ahead[0]:
            return False
        self._open[offset] = None
        return True

    def finish(self, offset: int) -> None:
        del self._open[offset]

    def commit(self) -> Commit:
        offset = cursor = next(iter(self._open), self.next_offset)
        head, runs = f"{_FORMAT}:{offset}:", ""
        for finished in self._finished_ranges():
            run = f",{finished.start - cursor},{len(finished)}"
            if len(head) + len(runs) + len(run) > _LONGEST_METADATA:
                break
            runs, cursor = runs + run, finished.stop
        return Commit(offset, runs and head + runs[1:])

    def _finished_ranges(self) -> Iterator[range]:
        bounds = [*self._open, self.next_offset]
        between = (range(low + 1, high) for low, high in pairwise(bounds))
        yield from filter(None, between)
        ahead = (range(max(r.start, self.next_offset), r.stop) for r in self._finished_ahead)
        yield from filter(None, ahead)


def is_all_finished(log: range, commit: Commit) -> bool:
    """Whether a member that starts from this commit finds nothing to run among these offsets."""
    # The log was truncated or recreated, so it is read from its start.
    if commit.offset > log.stop:
        return not log
    first_open = max(commit.offset, log.start)
    for finished in _read_finished(commit):
        if first_open in finished:
            first_open = finished.stop
    return first_open >= log.stop


def _read_finished(commit: Commit) -> Iterator[range]:
    found = _METADATA.fullmatch(commit.metadata)
    # Ignore another client's metadata, and ours if someone has since moved the offset.
    if not found or int(found[1]) != commit.offset:
        return
    lengths = map(int, found[2].split(","))
    cursor = commit.offset
    for still_open, finished in zip(lengths, lengths, strict=True):
        cursor += still_open + finished
        yield range(cursor - finished, cursor)
