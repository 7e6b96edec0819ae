import tracemalloc
import uuid
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from milvaion_worker.runtime import bounded_set
from milvaion_worker.runtime.bounded_set import BoundedSet

IDS = ["", "a", "b", "ab", "ba", "aba", "\xff", "\n", "\ud800"]


@given(st.lists(st.tuples(st.booleans(), st.sampled_from(IDS))))
def test_it_keeps_the_latest_ids_in_order_however_many_share_a_bucket(steps):
    ids, expected = BoundedSet(capacity=5), []

    with mock.patch.object(bounded_set, "_BUCKETS", 2):
        for is_added, identifier in steps:
            earlier, were_expected = ids.copy(), expected
            if is_added:
                ids.add(identifier)
                expected = list(dict.fromkeys([*expected, identifier]))[-5:]
            else:
                ids.discard(identifier)
                expected = [each for each in expected if each != identifier]

            assert (list(ids), list(earlier)) == (expected, were_expected)
            assert {each for each in IDS if each in ids} == set(expected)


def test_a_guid_takes_little_more_memory_than_its_text():
    count = 50_000
    guids = [str(uuid.uuid4()).encode() for _ in range(count)]
    ids = BoundedSet(count)

    tracemalloc.start()
    for guid in guids:
        ids.add(guid.decode())
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert size / count < 60
