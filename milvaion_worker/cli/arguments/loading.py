"""From APP, as the user typed it, to a `Worker`."""

import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from milvaion_worker.cli.failures import WRONG_CALL, Failure, explained
from milvaion_worker.errors import ConfigurationError
from milvaion_worker.jobs.registration.origin import import_script, name_for_script
from milvaion_worker.options.fields import did_you_mean, variable_text
from milvaion_worker.protocol.names import PLACEHOLDER_ID
from milvaion_worker.worker import Worker


def load_worker(app: str) -> Worker:
    """Raises `Failure` if APP names no worker. What the app itself raises passes through."""
    source, _, attribute = app.rpartition(":")
    if not (source and attribute.isidentifier()):  # The colon may belong to a Windows drive.
        source, attribute = app, ""
    is_path = source.endswith(".py") or os.path.basename(source) != source
    with _run_refused(source), _exit_refused(source):
        module = _import_path(source) if is_path else _import_module(source)
    worker = _named(module, attribute, source) if attribute else _only_worker(module, source)
    worker._origin.entry = module
    return worker


def load_offline_worker(app: str) -> Worker:
    """For commands that reach no broker, where the worker's id does not matter."""
    if not variable_text("MILVAION_WORKER_ID"):
        os.environ["MILVAION_WORKER_ID"] = PLACEHOLDER_ID
    with explained(WRONG_CALL):
        return load_worker(app)


def _import_path(source: str) -> ModuleType:
    """As `python path.py` does, except that `if __name__ == "__main__"` is false."""
    path = Path(os.path.realpath(source))
    if not os.path.isfile(path):
        neighbours = [str(Path(source).with_name(file.name)) for file in path.parent.glob("*.py")]
        raise Failure(f"There is no file {source!r}.{did_you_mean(source, neighbours, 0.8)}")
    sys.path.insert(0, str(path.parent))
    sys.argv = [source]
    return import_script(path, name_for_script(path), as_main=True)


def _import_module(name: str) -> ModuleType:
    missing = Failure(
        f"There is no module {name!r} here or on Python's path. "
        "APP is path.py, module or module:attribute."
    )
    if not all(name.split(".")):
        raise missing
    sys.path.insert(0, os.getcwd())
    sys.argv = [name]
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise missing from None
        raise


@contextmanager
def _run_refused(source: str) -> Iterator[None]:
    """Refuse `Worker.run()` during the import, or merely listing jobs would consume real ones."""

    def refuse(self: Worker) -> NoReturn:
        raise Failure(
            f"{source} calls run() when it is imported. "
            'Put that call under `if __name__ == "__main__":`.'
        )

    run, Worker.run = Worker.run, refuse  # type: ignore[method-assign]
    try:
        yield
    finally:
        Worker.run = run  # type: ignore[method-assign]


@contextmanager
def _exit_refused(source: str) -> Iterator[None]:
    """Refuse `sys.exit()` during the import, since an exit code of 0 means "job completed"."""
    try:
        yield
    except SystemExit as leaving:
        raise ConfigurationError(
            f"{source} called sys.exit({leaving.code!r}) when it was imported."
        ) from None


def _workers_in(module: ModuleType) -> dict[str, Worker]:
    # Not isinstance(), which would evaluate lazy objects such as Django's settings.
    return {name: value for name, value in vars(module).items() if issubclass(type(value), Worker)}


def _named(module: ModuleType, attribute: str, source: str) -> Worker:
    if isinstance(worker := getattr(module, attribute, None), Worker):
        return worker
    hint = did_you_mean(attribute, _workers_in(module), cutoff=0)
    raise Failure(f"{source} has no Worker named {attribute!r}.{hint}")


def _only_worker(module: ModuleType, source: str) -> Worker:
    workers = _workers_in(module)
    if not workers:
        raise Failure(
            f"{source} has no Worker. Create one at its top level: "
            "worker = Worker(WorkerOptions.from_env())."
        )
    if len(set(workers.values())) > 1:
        choices = ", ".join(f"{source}:{name}" for name in workers)
        raise Failure(f"{source} has several workers. Name one of them: {choices}.")
    return next(iter(workers.values()))
