"""Looks at this process's sockets by descriptor, so that those of C libraries count too."""

import _socket  # gevent patches `socket`, to make each descriptor that it sees non-blocking.
import os
import stat
import sys
from typing import Any, NamedTuple

_DESCRIPTORS = "/proc/self/fd" if sys.platform == "linux" else "/dev/fd"


class Stream(NamedTuple):
    """Equal for duplicates of a descriptor. On macOS, the inode alone would not tell."""

    inode: int
    address: Any
    peer_address: Any

    @property
    def peer(self) -> str:
        match self.peer_address:
            case (str(host), int(port), *_):
                return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
            case str(path) | bytes(path) if path:
                return os.fsdecode(path).replace("\0", "@")
        return "an unnamed socket"


def open_descriptors() -> list[int]:
    try:
        return list(map(int, os.listdir(_DESCRIPTORS)))
    except OSError:  # /proc is not mounted, or no descriptor is free.
        return list(range(min(os.sysconf("SC_OPEN_MAX"), 4096)))


def stream_at(descriptor: int) -> Stream | None:
    """`None` for all but a connected stream socket."""
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISSOCK(status.st_mode):
            return None
        view = _borrow(descriptor)
        try:
            if view.type not in (_socket.SOCK_STREAM, _socket.SOCK_SEQPACKET):
                return None
            return Stream(status.st_ino, view.getsockname(), view.getpeername())
        finally:
            view.detach()
    except OSError:
        return None


def pipe_at(descriptor: int) -> int | None:
    """The inode, if it is a pipe."""
    try:
        status = os.fstat(descriptor)
    except OSError:
        return None
    return status.st_ino if stat.S_ISFIFO(status.st_mode) else None


def _borrow(descriptor: int) -> _socket.socket:
    # A default timeout would make the socket non-blocking, for every process that shares it.
    timeout = _socket.getdefaulttimeout()
    _socket.setdefaulttimeout(None)
    try:
        return _socket.socket(fileno=descriptor)
    finally:
        _socket.setdefaulttimeout(timeout)
