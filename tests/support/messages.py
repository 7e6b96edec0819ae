"""Messages as they cross any broker, and the protocol's sample files."""

import enum
import functools
import json
import time
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

PROTOCOL_FILES = Path(__file__).parents[1] / "protocol_files"


class Status(enum.IntEnum):
    """The scheduler's numbers, kept apart from the package's so that they can disagree."""

    RUNNING = 1
    COMPLETED = 2
    FAILED = 3
    CANCELLED = 4
    TIMED_OUT = 5


class Kind(enum.StrEnum):
    """Where a kind has a schema, its value is the schema's name."""

    STATUS = "status"
    LOG_BATCH = "log-batch"
    HEARTBEAT = "heartbeat"
    REGISTRATION = "registration"
    DEAD_LETTER = "dead-letter"
    RETRY = "retry"
    UNREADABLE = "unreadable"


@dataclass
class Message:
    """Something that a worker sent. `message["name"]` reads a field of its JSON body."""

    kind: Kind
    body: bytes
    headers: dict = field(default_factory=dict)
    envelope_problems: list = field(default_factory=list)
    """What the broker's side of the harness found wrong with the way it was sent."""
    received_at: float = field(default_factory=time.monotonic)

    @functools.cached_property
    def json(self):
        return json.loads(self.body)

    def __getitem__(self, name):
        return self.json[name]

    def get(self, name):
        return self.json.get(name)

    def time(self, name):
        """A field that holds a time, in Unix seconds."""
        return datetime.fromisoformat(self[name]).timestamp()

    def __repr__(self):
        return f"<{self.kind} {self.body[:600].decode(errors='replace')} {self.headers or ''}>"


def is_retirement(heartbeat):
    """Whether one instance sent it in the name of another, whose memory it cannot know."""
    return heartbeat["isStopping"] and heartbeat["memoryBytes"] == 0


def load_samples(pattern):
    """The samples whose names match a glob pattern, by name."""
    paths = sorted((PROTOCOL_FILES / "samples").glob(f"{pattern}.json"))
    assert paths, f"No sample is called {pattern}."
    return {path.stem: json.loads(path.read_text()) for path in paths}
