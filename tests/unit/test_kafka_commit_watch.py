"""An ack that no commit has followed within a second is in doubt."""

import pytest

from milvaion_worker.transports.kafka.commit_watch import CommitWatch
from milvaion_worker.transports.kafka.partition import Partition
from tests.simulation.clock import Clock, Loop


def doubts_after(acks, commits):
    """Each ack and each commit is a time and the number of a partition."""
    clock, doubts = Clock(), []
    loop, partitions = Loop(clock), [Partition("jobs", number, None) for number in range(2)]

    def ack(watch, partition):
        partition.add(b"", offset := partition.next_offset)
        partition.finish(offset)
        watch.note_ack(partition)

    def commit(partition):
        partition.uncommitted()
        partition.mark_committed()

    def begin():
        watch = CommitWatch()
        watch.on_overdue = lambda: doubts.append(clock.now)
        for when, number in acks:
            loop.call_at(when, ack, watch, partitions[number])
        for when, number in commits:
            loop.call_at(when, commit, partitions[number])

    loop.call_soon(begin)
    clock.run_until(10)
    return doubts


@pytest.mark.parametrize(
    ("acks", "commits", "doubts"),
    [
        pytest.param([(1, 0), (1.02, 1)], [(1.5, 0), (1.5, 1)], [], id="all committed"),
        pytest.param([(1, 0), (1.02, 1)], [(1.5, 0)], [2], id="one partition is not"),
        pytest.param([(1, 0), (1.02, 0)], [(1.01, 0)], [2], id="the last of a batch is not"),
        pytest.param([(1, 0), (1.9, 0)], [(1.5, 0), (2.5, 0)], [], id="a later ack has its time"),
        pytest.param([(1, 0), (1.5, 0)], [(1.2, 0)], [2.5], id="a later ack is watched too"),
    ],
)
def test_acks_are_in_doubt_unless_a_commit_covers_them(acks, commits, doubts):
    assert doubts_after(acks, commits) == doubts
