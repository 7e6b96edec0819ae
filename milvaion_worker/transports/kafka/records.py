"""Reads the headers of a fetched record, and makes a dead letter of a record that is no job."""

import operator

from confluent_kafka import Message

from milvaion_worker.protocol.incoming import UnreadableMessage, read_occurrence_id
from milvaion_worker.protocol.outgoing import Stream
from milvaion_worker.transports.kafka.producer import Record, RecordHeaders
from milvaion_worker.transports.kafka.topics import Topics


def require_readable_headers(record: Message) -> None:
    """Call this before `headers_of`. Raises `UnreadableMessage`, and then drops all headers."""
    try:
        # The binding returns with its error still set. Python turns that into a `SystemError` in
        # a call from C, but stops checking a direct call once it has run a few times.
        operator.call(record.headers)
    except (SystemError, UnicodeDecodeError):
        # The binding has kept a half-built list, and reading that would crash the process.
        record.set_headers([])
        raise UnreadableMessage("the name of one of its headers is not UTF-8") from None


def headers_of(record: Message) -> RecordHeaders:
    return list(record.headers() or ())  # type: ignore[arg-type]


def dead_letter_of(record: Message, original_topic: str, reason: str, topics: Topics) -> Record:
    headers = headers_of(record)
    return Record(
        topics.of_stream[Stream.DEAD_LETTER],
        read_occurrence_id(dict(headers)) or record.key(),
        record.value(),
        [*headers, ("x-original-topic", original_topic), ("x-dlq-reason", reason)],
    )
