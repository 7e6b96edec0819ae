"""The modules whose import built a worker, so that a new interpreter can build it again."""

import importlib
import inspect
import linecache
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, NamedTuple

from milvaion_worker.jobs.registration.surroundings import AT_FIRST_IMPORT

ImportContext = Callable[[], AbstractContextManager[None]]
"""A spawned process imports the app within it."""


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
        return cls(name, path, is_script=not spec or name == "__main__", is_main=is_main)

    def load(self) -> ModuleType:
        if self.is_script or not self._is_on_path():
            path = Path(self.path)
            name = name_for_script(path) if self.name == "__main__" else self.name
            return import_script(path, name, as_main=self.is_main)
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


def name_for_script(path: Path) -> str:
    """A module name other than `__main__`, so that the script's main block does not run.

    Under the script's own name, a sibling's `from app import worker` finds this worker and not a
    copy, and joblib's processes find its functions. If that name is taken or invalid, this is the
    one that multiprocessing gives a script.
    """
    is_free = path.suffix == ".py" and "." not in path.stem and path.stem not in sys.modules
    return path.stem if is_free else "__mp_main__"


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
        self.import_contexts: list[Callable[[], ImportContext]] = [lambda: AT_FIRST_IMPORT.restored]
        """Each is called as the worker starts, and its result is pickled. Integrations add some."""
        self.stamps: dict[bytes, Any] = {}
        """The stamps of the app's files, taken before the warm-ups, which show a later change."""
        self._worker = worker
        self._namespaces: dict[ModuleAddress, Mapping[str, Any]] = {}
        frame = self._note_importing_module()
        self._created_at = (frame.f_code.co_filename, frame.f_lineno) if frame else ("", 0)

    def add_job(self, name: str) -> None:
        self.job_names.append(name)
        self._note_importing_module()

    def add_function(self, description: str) -> None:
        self.functions.append(description)
        self._note_importing_module()

    def statement(self) -> str:
        """The line of a module that led to the worker's creation."""
        return linecache.getline(*self._created_at)

    def modules(self) -> list[ModuleAddress]:
        """The entry comes first, since it may prepare what the others need."""
        return list(self._all_namespaces())

    def variable(self) -> tuple[ModuleAddress, str] | None:
        """A top-level variable that holds the worker. The entry may set its own only when run."""
        for address, namespace in (*self._namespaces.items(), *self._all_namespaces().items()):
            if name := self._name_in(namespace):
                return address, name
        return None

    def _all_namespaces(self) -> dict[ModuleAddress, Mapping[str, Any]]:
        entry = vars(self.entry or sys.modules["__main__"])
        address = ModuleAddress.of(entry)
        namespaces = ({address: entry} if address else {}) | self._namespaces
        # A tool's `__main__.py`, such as unittest's, runs the tool as soon as it is imported.
        return {
            address: namespace
            for address, namespace in namespaces.items()
            if Path(address.path).name != "__main__.py" or self._name_in(namespace)
        }

    def _name_in(self, namespace: Mapping[str, Any]) -> str | None:
        return next((name for name, value in namespace.items() if value is self._worker), None)

    def _note_importing_module(self) -> FrameType | None:
        frame = inspect.currentframe()
        while frame and frame.f_code.co_name != "<module>":
            frame = frame.f_back
        if frame and (address := ModuleAddress.of(frame.f_globals)):
            self._namespaces[address] = frame.f_globals
        return frame
