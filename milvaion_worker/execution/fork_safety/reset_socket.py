"""What a job finds in place of an inherited stream."""

import _socket
import os
import select
import sys

_SO_NOSIGPIPE = 0x1022


class ResetSocket:
    """A socket whose peer has reset the connection, which is what pools know to recover from."""

    def __init__(self) -> None:
        # The app may have made SIGPIPE fatal. Linux sends none for this type of socket.
        kind = _socket.SOCK_SEQPACKET if sys.platform == "linux" else _socket.SOCK_STREAM
        own, peer = _socket.socketpair(_socket.AF_UNIX, kind)
        if sys.platform == "darwin":
            own.setsockopt(_socket.SOL_SOCKET, _SO_NOSIGPIPE, 1)
        own.send(b"\0")  # To close with data unread is to reset.
        peer.close()
        self._descriptor = own.detach()

    def replace(self, descriptor: int) -> None:
        """Closing `descriptor` would free its number, and the library would use another's file."""
        os.dup2(self._descriptor, descriptor, inheritable=os.get_inheritable(descriptor))

    @property
    def was_used(self) -> bool:
        """The first read or write clears the pending error. macOS has none, so there it is true."""
        poll = select.poll()
        poll.register(self._descriptor, select.POLLIN)
        return not any(events & select.POLLERR for _, events in poll.poll(0))
