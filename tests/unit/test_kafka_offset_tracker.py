"""What a commit says of a partition, and what the next owner makes of it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from milvaion_worker.transports.kafka.offset_tracker import Commit, OffsetTracker, is_all_finished

# Compaction and transactions leave gaps between offsets.
LOGS = st.sets(st.integers(0, 60), min_size=1).map(sorted)
ACTIONS = st.sampled_from(["receive"] * 3 + ["finish"] * 2 + ["commit", "restart"])
STEPS = st.lists(st.tuples(ACTIONS, st.integers(0, 60)), min_size=30, max_size=150)


def to_run_after(commit, log):
    tracker = OffsetTracker(commit)
    return [offset for offset in log if offset >= commit.offset and tracker.receive(offset)]


@given(LOGS, STEPS)
def test_after_any_commit_exactly_the_unfinished_records_run(log, steps):
    tracker, unread, running = OffsetTracker(None), list(log), []
    commit, finished, committed = Commit(0, ""), set(), set()

    for action, choice in steps:
        if action == "receive" and unread:
            offset = unread.pop(0)
            must_run = tracker.receive(offset)
            assert must_run == (offset not in finished)
            running += [offset] * must_run
        elif action == "finish" and running:
            offset = running.pop(choice % len(running))
            tracker.finish(offset)
            finished.add(offset)
        elif action == "commit":
            commit, committed = tracker.commit(), set(finished)
            assert to_run_after(commit, log) == [each for each in log if each not in finished]
        elif action == "restart":
            tracker, running, finished = OffsetTracker(commit), [], set(committed)
            unread = [offset for offset in log if offset >= commit.offset]


@given(st.integers(0, 10**17), st.integers(2, 4))
def test_what_does_not_fit_in_4_kb_runs_again(start, stride):
    log = range(start, start + 5000)
    unfinished = set(log[::stride])
    tracker = OffsetTracker(Commit(start, ""))
    for offset in log:
        tracker.receive(offset)
        if offset not in unfinished:
            tracker.finish(offset)

    commit = tracker.commit()

    again = set(to_run_after(commit, log))
    assert len(commit.metadata.encode()) <= 4096
    assert unfinished < again
    assert len(log) - len(again) > 900


@pytest.mark.parametrize(
    ("log", "commit", "expected"),
    [
        pytest.param(range(0), Commit(-1001, ""), True, id="never used"),
        pytest.param(range(1), Commit(-1001, ""), False, id="never committed"),
        pytest.param(range(5), Commit(5, ""), True, id="at the end"),
        pytest.param(range(5), Commit(4, ""), False, id="one behind"),
        pytest.param(range(5), Commit(2, "mw1:2:0,3"), True, id="the rest is finished"),
        pytest.param(range(5), Commit(1, "mw1:1:1,3"), False, id="behind a slow job"),
        pytest.param(range(6), Commit(2, "mw1:2:0,3"), False, id="a record came since"),
        pytest.param(range(3, 5), Commit(1, "mw1:1:1,3"), True, id="the open one has expired"),
        pytest.param(range(5, 5), Commit(1, ""), True, id="all have expired"),
        pytest.param(range(2), Commit(9, ""), False, id="made anew"),
    ],
)
def test_whether_a_partition_has_work_left(log, commit, expected):
    assert is_all_finished(log, commit) is expected


def test_the_first_format_stays_readable_and_is_what_is_written():
    sample = Commit(100, "mw1:100:1,3,2,1")
    tracker = OffsetTracker(sample)

    assert [offset for offset in range(100, 108) if tracker.receive(offset)] == [
        100,
        104,
        105,
        107,
    ]
    assert tracker.commit() == sample


def test_a_partition_with_nothing_open_has_no_metadata():
    tracker = OffsetTracker(None)
    tracker.receive(7)
    tracker.finish(7)

    assert tracker.commit() == Commit(8, "")


@pytest.mark.parametrize(
    "metadata",
    [
        '{"finished": [101]}',
        "mw2:100:1,3",
        "mw1:99:1,3",
        "mw1:100:1",
        "mw1:100:1,3,2",
        "mw1:100:-1,3",
        "mw1:100:1,3\n",
        "mw1:100:1,\N{ARABIC-INDIC DIGIT THREE}",
        f"mw1:100:1,{10**30}",
    ],
)
def test_metadata_that_is_foreign_damaged_or_for_another_offset_skips_nothing(metadata):
    assert to_run_after(Commit(100, metadata), range(100, 110)) == list(range(100, 110))


@given(st.text())
def test_any_other_text_is_dropped_from_the_next_commit(metadata):
    assert OffsetTracker(Commit(100, metadata)).commit() == Commit(100, "")
