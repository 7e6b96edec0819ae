"""The connections that were open before the fork. Jobs that shared one would mix up its replies."""

import errno
import re
from collections.abc import Iterator

from milvaion_worker.execution.fork_safety import clients
from milvaion_worker.execution.fork_safety.reset_socket import ResetSocket
from milvaion_worker.execution.fork_safety.sockets import (
    Stream,
    open_descriptors,
    pipe_at,
    stream_at,
)
from milvaion_worker.jobs.data.encoding import text_of
from milvaion_worker.jobs.registration.app import App
from milvaion_worker.jobs.running.context import JobContext

_MOST_PEERS_NAMED = 32
"""Each costs a job one descriptor."""

_ERRNOS = (errno.ECONNRESET, errno.EPIPE, errno.ENOTCONN, errno.EMSGSIZE)
_LOST_CONNECTION = (
    r"(?i)connection (is |was |already |unexpectedly )?(reset|closed|lost|bad)|broken pipe"
    r"|(closed the|lost) connection|disconnected|gone away|EOF (occurred|detected)"
)
"""A C library reports the failure in words only."""


def would_share_streams(app: App) -> bool:
    return app.most_parallel("fork", "thread") > 1


class InheritedStreams:
    """Created once in the template. `own` is the descriptor of its socket to the worker."""

    def __init__(self, app: App, *, own: int) -> None:
        self._are_shared = would_share_streams(app)
        self._streams: dict[int, Stream] = {}
        self._resets: dict[str, ResetSocket] = {}
        self._skipped = {0, 1, 2, own}
        # Under systemd the standard streams are sockets, and libraries keep duplicates of them.
        self._kept = {stream_at(1), stream_at(2)}
        self._pipes: dict[int, Stream] = {}
        if self._are_shared:
            clients.drop_connections()
            self._pipes = clients.pipes_to_subprocesses()
        self.search()
        if self._streams:
            self._kept.update(map(stream_at, clients.wakeup_descriptors()))

    def search(self) -> None:
        """Called before each fork: an at-fork hook, or its thread, can connect in the template."""
        if self._are_shared:
            self._streams = {
                descriptor: stream
                for descriptor in open_descriptors()
                if descriptor not in self._skipped
                and (stream := self._stream_at(descriptor))
                and stream not in self._kept
            }

    def disconnect(self) -> bool:
        """Called first in each job's process, after the at-fork hooks. True if it reset any."""
        for descriptor, stream in self._streams.items():
            if self._stream_at(descriptor) != stream:  # An at-fork hook has closed or replaced it.
                continue
            peer = stream.peer
            if peer not in self._resets and len(self._resets) >= _MOST_PEERS_NAMED:
                peer = "another peer"
            if peer not in self._resets:
                self._resets[peer] = ResetSocket()
            self._resets[peer].replace(descriptor)
        return bool(self._resets)

    def explain_failure(self, _ctx: JobContext) -> Iterator[None]:
        """A hook around each job. The library's own error would blame the server."""
        try:
            yield
        except Exception as error:
            peers = [peer for peer, reset in self._resets.items() if reset.was_used]
            if peers and any(map(_is_lost_connection, _chain_of(error))):
                error.add_note(
                    f"This job used a connection to {' and to '.join(peers)} that was opened "
                    "before the fork, at import or in a warm-up. Jobs run side by side and cannot "
                    "share one, so each finds it disconnected. Open it in the job or in a "
                    'dependency, or set isolation="spawn".'
                )
            raise

    def _stream_at(self, descriptor: int) -> Stream | None:
        pipe = self._pipes.get(descriptor)
        return pipe if pipe and pipe.inode == pipe_at(descriptor) else stream_at(descriptor)


def _is_lost_connection(error: BaseException) -> bool:
    if isinstance(error, OSError) and error.errno in _ERRNOS:
        return True
    return bool(re.search(_LOST_CONNECTION, f"{type(error).__name__} {text_of(error)}"))


def _chain_of(error: BaseException) -> list[BaseException]:
    chain, seen = [error], {id(error)}
    for each in chain:
        members = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        for linked in (each.__cause__, each.__context__, *members):
            if linked is not None and id(linked) not in seen:
                seen.add(id(linked))
                chain.append(linked)
    return chain
