"""librdkafka's mock cluster, for a machine that cannot fetch Apache Kafka."""

import ctypes
from pathlib import Path

import confluent_kafka
import psutil
import pytest

from tests.support.network import HOST
from tests.support.waiting import DEADLINE

_PRODUCER = 0
_API_KEYS = {
    "Produce": 0,
    "Fetch": 1,
    "ListOffsets": 2,
    "OffsetCommit": 8,
    "OffsetFetch": 9,
    "JoinGroup": 11,
    "Heartbeat": 12,
}
_END, _TOPIC, _VALUE, _HEADER = 0, 1, 4, 9


def _load_librdkafka():
    """The binding has no call for the mock cluster, but the library that it has loaded does."""
    mapped = (Path(each.path) for each in psutil.Process().memory_maps())
    library = ctypes.CDLL(next(path for path in mapped if path.name.startswith("librdkafka")))
    library.rd_kafka_new.restype = library.rd_kafka_mock_cluster_new.restype = ctypes.c_void_p
    library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
    return library


def produce_with_raw_header_name(port, topic, value, name):
    """The binding sends only names that are UTF-8."""
    library, errors = _load_librdkafka(), ctypes.create_string_buffer(512)
    library.rd_kafka_conf_new.restype = ctypes.c_void_p
    config = ctypes.c_void_p(library.rd_kafka_conf_new())
    library.rd_kafka_conf_set(config, b"bootstrap.servers", f"{HOST}:{port}".encode(), errors, 512)
    client = ctypes.c_void_p(library.rd_kafka_new(_PRODUCER, config, errors, 512))
    record = (_TOPIC, topic.encode(), _VALUE, value, ctypes.c_size_t(len(value)))
    header = (_HEADER, name, b"", ctypes.c_ssize_t(0))
    assert not library.rd_kafka_producev(client, *record, *header, _END)
    assert not library.rd_kafka_flush(client, DEADLINE * 1000)
    library.rd_kafka_destroy(client)


class MockCluster:
    """Stands in for `KafkaServer`. It has no TLS, no SASL, no restart and no ACLs."""

    def __init__(self):
        # Each of its rebalances takes a second less than the session timeout.
        self.client_config = {"session.timeout.ms": 3000, "heartbeat.interval.ms": 300}
        self._library = library = _load_librdkafka()
        if not hasattr(library, "rd_kafka_mock_set_controller_id"):
            pytest.skip("The mock cluster of this librdkafka has no controller")
        client = library.rd_kafka_new(_PRODUCER, None, ctypes.create_string_buffer(512), 512)
        cluster = library.rd_kafka_mock_cluster_new(ctypes.c_void_p(client), 1)
        self._cluster = ctypes.c_void_p(cluster)
        library.rd_kafka_mock_group_initial_rebalance_delay_ms(self._cluster, 0)
        library.rd_kafka_mock_set_controller_id(self._cluster, 1)
        self.boots = 1
        self.port = int(library.rd_kafka_mock_cluster_bootstraps(self._cluster).split(b":")[1])

    def start(self):
        """It runs for as long as pytest does."""

    def create_topics(self, admin, partitions_by_name):
        for name, count in partitions_by_name.items():
            assert not self._library.rd_kafka_mock_topic_create(
                self._cluster, name.encode(), count, 1
            )

    def refuse(self, request, error_code, times=1):
        codes = (ctypes.c_int * times)(*[error_code] * times)
        self._library.rd_kafka_mock_push_request_errors_array(
            self._cluster, _API_KEYS[request], ctypes.c_size_t(times), codes
        )

    def stop_refusing(self, request):
        self._library.rd_kafka_mock_clear_request_errors(self._cluster, _API_KEYS[request])

    def delete_topics(self, admin, names):
        """It cannot, and keeps little of each."""


class MockReport:
    """A pytest plugin that leaves out the tests that need Apache Kafka, and lists them."""

    def __init__(self):
        self._left_out = []

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config, items):
        left_out = [item for item in items if _needs_real_kafka(item)]
        items[:] = [item for item in items if not _needs_real_kafka(item)]
        config.hook.pytest_deselected(items=left_out)
        self._left_out = [item.nodeid for item in left_out]
        if hasattr(config, "workeroutput"):  # Under xdist, another process writes the summary.
            config.workeroutput["left_out"] = self._left_out

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node):
        self._left_out = getattr(node, "workeroutput", {}).get("left_out", self._left_out)

    def pytest_terminal_summary(self, terminalreporter):
        terminalreporter.section("Apache Kafka is missing", yellow=True)
        terminalreporter.line(
            f"Kafka's tests used the mock cluster of librdkafka {confluent_kafka.libversion()[0]}. "
            f"`make test` tries to fetch the real one. Left out: {len(self._left_out)}"
        )
        for name in self._left_out:
            terminalreporter.line(f"  {name}")


def _needs_real_kafka(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    is_on_kafka = parameters.get("transport", "kafka") == "kafka"
    is_marked = item.get_closest_marker("real_kafka") or "kafka_proxy" in item.fixturenames
    return is_on_kafka and is_marked
