"""A message that has to wait is sent by a task of its own."""

import asyncio

import pytest

from milvaion_worker.protocol.outgoing import Outgoing, Stream
from milvaion_worker.transports.rabbitmq.publisher import Publisher
from tests.support.waiting import DEADLINE


def test_an_error_in_sending_a_message_that_has_waited_reaches_its_sender():
    async def main():
        publisher = Publisher(hosts=None, keepers={})
        sent = publisher.send(Outgoing(Stream.REGISTRATION, "shop-1", b"{}", headers=7))
        publisher.may_register.set()
        await asyncio.wait_for(sent, DEADLINE)

    with pytest.raises(TypeError, match="not iterable"):
        asyncio.run(main())
