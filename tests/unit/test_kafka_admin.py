"""Which errors of an admin request end the start. No broker can be told to give them."""

from concurrent.futures import Future

import pytest
from confluent_kafka import KafkaError, KafkaException

from milvaion_worker import ConfigurationError, KafkaOptions
from milvaion_worker.transports.kafka import admin


@pytest.fixture
def create_topic(monkeypatch):
    """Creates a topic on a cluster that gives these errors in turn, and returns those left."""

    def create(*codes):
        unsent = list(codes)

        class Client:
            def create_topics(self, topics, **_):
                answer = Future()
                answer.set_exception(KafkaException(KafkaError(unsent.pop(0))))
                return {"jobs": answer}

        monkeypatch.setattr(admin, "make_client", lambda *_: Client())
        admin.Admin(KafkaOptions()).create_topics(["jobs"])
        return unsent

    return create


def test_errors_that_pass_are_waited_out(create_topic):
    passing = KafkaError.NOT_CONTROLLER, KafkaError.THROTTLING_QUOTA_EXCEEDED, KafkaError._TRANSPORT

    assert create_topic(*passing, KafkaError.TOPIC_ALREADY_EXISTS) == []


def test_one_that_is_slow_to_pass_counts_as_an_outage(create_topic, monkeypatch):
    monkeypatch.setattr(admin, "_TIME_TO_KEEP_ASKING", -1)

    with pytest.raises(ConnectionError, match="did not create jobs"):
        create_topic(KafkaError.REQUEST_TIMED_OUT)


@pytest.mark.parametrize("code", [KafkaError.POLICY_VIOLATION, KafkaError._UNSUPPORTED_FEATURE])
def test_a_lasting_refusal_is_a_configuration_error(create_topic, code):
    with pytest.raises(ConfigurationError, match="refused to create the topic jobs"):
        create_topic(code)
