"""Picks the messages out of what Redis sends to a subscriber.

Redis drops a subscriber that falls 32 MB behind, and all that it had yet to read. redis-py's
parser is too slow to prevent that in a flood.
"""


class MessageReader:
    def __init__(self, channel: str) -> None:
        name = channel.encode()
        self._header = b"*3\r\n$7\r\nmessage\r\n$%d\r\n%b\r\n$" % (len(name), name)
        """In RESP2, the length of the payload follows this, and then the payload as a new line."""
        self._rest = b""

    def feed(self, received: bytes) -> list[bytes]:
        """Return the payloads that are now complete. Other replies, such as pongs, are skipped."""
        data, position = self._rest + received, 0
        payloads: list[bytes] = []
        while (start := data.find(self._header, position)) >= 0:
            length_at = start + len(self._header)
            line_end = data.find(b"\r\n", length_at)
            if line_end < 0 or (end := line_end + 2 + int(data[length_at:line_end])) > len(data):
                self._rest = data[start:]
                return payloads
            payloads.append(data[line_end + 2 : end])
            position = end
        self._rest = data[position:][-len(self._header) :]
        return payloads
