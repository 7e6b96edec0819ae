import pytest
from hypothesis import given
from hypothesis import strategies as st
from redis.crc import key_slot

from milvaion_worker.protocol.names import coordination_prefix


@pytest.mark.parametrize(
    ("key_prefix", "on_cluster"),
    [("A:", "A:python:{w}:"), ("{A}:", "{A}:python:w:"), ("A{}:", "{w}A{}:python:w:")],
)
def test_keys_get_a_hash_tag_only_on_a_cluster_and_only_if_they_lack_one(key_prefix, on_cluster):
    assert coordination_prefix(key_prefix, "w") == f"{key_prefix}python:w:"
    assert coordination_prefix(key_prefix, "w", is_cluster=True) == on_cluster


@given(st.text("{}a", max_size=6), st.text("{}b", max_size=4))
def test_all_of_a_workers_keys_share_a_slot(key_prefix, name):
    prefix = coordination_prefix(key_prefix, "w", is_cluster=True)

    assert key_slot(f"{prefix}{name}".encode()) == key_slot(prefix.encode())
