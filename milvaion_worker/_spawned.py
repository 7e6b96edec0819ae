"""The main program of a spawned job's process: it imports the app, and then takes jobs."""

import atexit
import os
import pickle
import sys
import traceback
from collections.abc import Iterable
from contextlib import ExitStack

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.execution import log_relay
from milvaion_worker.execution.fork_safety import shared_memory
from milvaion_worker.execution.frames import Load, LoadFailed
from milvaion_worker.execution.job_process import JobProcess
from milvaion_worker.execution.log_relay import handlers
from milvaion_worker.execution.spawn.blueprint import Blueprint
from milvaion_worker.execution.spawn.code_stamps import new_stamps
from milvaion_worker.jobs.registration.app import App
from milvaion_worker.jobs.running import logging_bridge
from milvaion_worker.jobs.running.this_process import this_process
from milvaion_worker.protocol import limits
from milvaion_worker.protocol.text import clean, shorten
from milvaion_worker.runtime.telemetry.stderr_log import configure_unless_done
from milvaion_worker.worker import Worker, app_of, run_warm_ups

_MAIN_BLOCK = '`if __name__ == "__main__":`'


def main(*descriptors: int) -> None:
    atexit.register(handlers.shut_down)  # Before the import, so that it follows the app's hooks.
    process = _connect(descriptors)
    if not isinstance(load := process.receive(), Load):
        return
    blueprint: Blueprint = pickle.loads(load.blueprint)
    shared_memory.keep_segments()
    log_relay.before_import(blueprint.log_route)
    try:
        app = _build_app(blueprint)
    except (Exception, SystemExit) as error:
        problem = shorten(clean(_explain(error)), limits.ERROR_CHARACTERS)
        process.send(LoadFailed(problem, new_stamps(load.stamps)))
        return
    log_relay.redirect(blueprint.log_route)
    if blueprint.is_logging_configured:
        configure_unless_done(app.options.logger)
    with logging_bridge.installed(app.options.job_log_level):
        process.prepare(app)
        process.serve(new_stamps(load.stamps))


def _connect(descriptors: tuple[int, ...]) -> JobProcess:
    if sys.platform == "win32":
        from milvaion_worker.execution.windows.job_process import WindowsJobProcess

        return WindowsJobProcess()
    from milvaion_worker.execution.posix.job_process import PosixJobProcess

    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    process = PosixJobProcess()
    process.connect(*descriptors)
    return process


def _build_app(blueprint: Blueprint) -> App:
    sys.argv = blueprint.argv
    this_process.is_importing_app = True
    with ExitStack() as contexts:
        for context in blueprint.import_contexts:
            contexts.enter_context(context())
        modules = {address: address.load() for address in blueprint.modules}
    address, name = blueprint.variable
    worker = getattr(modules[address], name, None)
    # Another line would mean that the main block has replaced the worker with one of its own.
    if not isinstance(worker, Worker) or worker._origin.statement() != blueprint.statement:
        raise ConfigurationError(
            f"Importing {address.path} does not create the Worker {name!r} that is running. "
            f"Create it at the top level, outside {_MAIN_BLOCK}."
        )
    imported_jobs = set(worker._origin.job_names)
    run_warm_ups(worker)
    if late := _first_missing(worker._origin.job_names, {*imported_jobs, *blueprint.job_names}):
        raise ConfigurationError(
            f"A warm-up registers the job {late}, and a worker whose jobs are all spawned runs no "
            "warm-up itself. Register it when the app is imported."
        )
    if job := _first_missing(blueprint.spawned_job_names, worker._origin.job_names):
        raise _not_registered(f"the job {job}")
    if function := _first_missing(blueprint.functions, worker._origin.functions):
        raise _not_registered(function)
    overrides = pickle.loads(blueprint.overrides)
    this_process.is_importing_app, this_process.local_rpc = False, blueprint.local_rpc
    app = app_of(worker, overrides, jobs=None, **blueprint.options)
    if not blueprint.local_rpc:
        return app
    from milvaion_worker.local_scheduler.link import Link, with_local_clients

    return with_local_clients(app, Link(blueprint.local_rpc))


def _first_missing(wanted: Iterable[str], found: Iterable[str]) -> str | None:
    return min(set(wanted).difference(found), default=None)


def _not_registered(what: str) -> ConfigurationError:
    return ConfigurationError(
        f"Importing the app does not register {what}. "
        f"Register it at the top level of a module, outside {_MAIN_BLOCK}."
    )


def _explain(error: BaseException) -> str:
    if isinstance(error, ConfigurationError):
        return str(error)
    return (
        "Its import or a warm-up raised an exception. If that is because of something that may "
        f"happen only once, such as opening a port, put that under {_MAIN_BLOCK}.\n"
        + "".join(traceback.format_exception(error)).rstrip()
    )
