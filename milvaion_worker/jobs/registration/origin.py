"""The modules whose import built a worker, so that a new interpreter can build it again."""

import importlib
import inspect
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

SCRIPT_NAME = "__mp_main__"
"""What `multiprocessing` calls a script that it imports, so that its main block does not run."""


class ModuleAddress(NamedTuple):
    name: str
    path: str
    is_script: bool
    """It was run from its path, and importing its name might find another module."""
    is_main: bool

    @classmethod
    def of(cls, namespace: Mapping[str, Any]) -> "ModuleAddress | None":
        """`None` for code that is in no file, as at a prompt or in a notebook."""
        path, spec = namespace.get("__file__"), namespace.get("__spec__")
        if not path or path.startswith("<"):
            return None
        name = spec.name if spec else namespace["__name__"]
        is_main = namespace is vars(sys.modules["__main__"])
        if name == "__main__":
            return cls(SCRIPT_NAME, path, is_script=True, is_main=is_main)
        return cls(name, path, is_script=not spec, is_main=is_main)

    def load(self) -> ModuleType:
        if self.is_script or not self._is_on_path():
            return import_script(Path(self.path), self.name, as_main=self.is_main)
        module = importlib.import_module(self.name)
        if self.is_main:
            sys.modules["__main__"] = module
        return module

    def _is_on_path(self) -> bool:
        """Under pytest's `importlib` mode, a test module is not."""
        from importlib.util import find_spec

        with suppress(ModuleNotFoundError):
            return self.name in sys.modules or bool(find_spec(self.name))
        return False


def import_script(path: Path, name: str, *, as_main: bool) -> ModuleType:
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    if as_main:
        sys.modules["__main__"] = module
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


class Origin:
    def __init__(self, worker: object) -> None:
        self.job_names: list[str] = []
        self.functions: list[str] = []
        """The hooks and the warm-ups, in words."""
        self.entry: ModuleType | None = None
        """The module that the command line named."""
        self._worker = worker
        self._namespaces: dict[ModuleAddress, Mapping[str, Any]] = {}
        self._note_importing_module()

    def add_job(self, name: str) -> None:
        self.job_names.append(name)
        self._note_importing_module()

    def add_function(self, description: str) -> None:
        self.functions.append(description)
        self._note_importing_module()

    def modules(self) -> list[ModuleAddress]:
        """The entry comes first, since it may prepare what the others need."""
        entry = vars(self.entry or sys.modules["__main__"])
        first = ModuleAddress.of(entry) if self._name_in(entry) else None
        return list(dict.fromkeys(filter(None, (first, *self._namespaces))))

    def variable(self) -> tuple[ModuleAddress, str] | None:
        """A top-level variable that holds the worker."""
        entry = vars(self.entry or sys.modules["__main__"])
        for address, namespace in (*self._namespaces.items(), (ModuleAddress.of(entry), entry)):
            if address and (name := self._name_in(namespace)):
                return address, name
        return None

    def _name_in(self, namespace: Mapping[str, Any]) -> str | None:
        return next((name for name, value in namespace.items() if value is self._worker), None)

    def _note_importing_module(self) -> None:
        frame = inspect.currentframe()
        while frame and frame.f_code.co_name != "<module>":
            frame = frame.f_back
        if frame and (address := ModuleAddress.of(frame.f_globals)):
            self._namespaces[address] = frame.f_globals
