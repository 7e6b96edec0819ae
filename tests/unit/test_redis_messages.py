from hypothesis import given
from hypothesis import strategies as st

from milvaion_worker.runtime.redis.message_reader import MessageReader

HEADER = b"*3\r\n$7\r\nmessage\r\n$7\r\ncancels\r\n$"
OTHER_REPLIES = [
    b"*3\r\n$9\r\nsubscribe\r\n$7\r\ncancels\r\n:1\r\n",
    b"*2\r\n$4\r\npong\r\n$0\r\n\r\n",
    b"-NOPERM this user has no permissions to run the 'ping' command\r\n",
]
payloads = st.binary() | st.sampled_from([b"\r\n", HEADER, HEADER + b"1\r\nx\r\n"])


@given(st.lists(st.tuples(st.sampled_from([b"", *OTHER_REPLIES]), payloads)), st.integers(1, 200))
def test_each_payload_is_read_once_however_the_stream_is_cut_up(replies, size):
    stream = b"".join(
        other + HEADER + b"%d\r\n%b\r\n" % (len(payload), payload) for other, payload in replies
    )
    reader = MessageReader("cancels")

    pieces = (stream[start : start + size] for start in range(0, len(stream), size))
    read = [payload for piece in pieces for payload in reader.feed(piece)]

    assert read == [payload for _, payload in replies]
