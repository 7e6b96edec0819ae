"""The directory and the environment from before the app was imported, which may change both."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple


class Surroundings(NamedTuple):
    directory: str
    environment: dict[str, str]

    @classmethod
    def current(cls) -> "Surroundings":
        directory = ""
        with suppress(FileNotFoundError):
            directory = os.getcwd()
        return cls(directory, dict(os.environ))

    @contextmanager
    def restored(self) -> Iterator[None]:
        """Go back to the directory for a while, and bring back the variables that were removed."""
        later = self.current()
        removed = self.environment.keys() - later.environment.keys()
        os.environ.update({name: self.environment[name] for name in removed})
        with suppress(OSError):
            os.chdir(self.directory)
        yield
        for name in removed:
            os.environ.pop(name, None)
        with suppress(OSError):
            os.chdir(later.directory)


AT_FIRST_IMPORT = Surroundings.current()
