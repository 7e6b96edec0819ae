"""Tells a test why its job does not see the rows that the test sees.

It cannot be an error: a job that only reads older rows works as it is.
"""

import functools
import json
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from django.core import mail
from django.db import connections
from django.db.backends.signals import connection_created

from milvaion_worker import JobContext, Worker
from milvaion_worker.contrib.django.connections import is_in_memory
from milvaion_worker.events import NoteLeft
from milvaion_worker.jobs.running.current import current_job
from milvaion_worker.jobs.running.this_process import this_process

_TOPIC = "django.database"
_COMMIT = "@pytest.mark.django_db(transaction=True) or a TransactionTestCase"


@dataclass
class _State:
    was_spawned_by_test: bool = False
    databases: WeakValueDictionary[int, Any] = field(default_factory=WeakValueDictionary)
    """By id. Those of all threads, since Django shows each thread only its own."""
    queried: WeakKeyDictionary[JobContext, set[tuple[str, bool]]] = field(
        default_factory=WeakKeyDictionary
    )
    """For each job, the arguments of `_hint`."""


state = _State()


def is_under_test() -> bool:
    # Django's test runner and pytest-django both give `mail` its outbox before any test.
    return state.was_spawned_by_test or hasattr(mail, "outbox")


def install(worker: Worker) -> None:
    connection_created.connect(_watch)
    for database in connections.all(initialized_only=True):
        _watch(database)
    worker.around_job(_explain_failure)
    worker._listeners.append((NoteLeft, functools.partial(_warn, worker.options.logger)))


def _watch(connection: Any, **_details: Any) -> None:
    if is_under_test() and id(connection) not in state.databases:
        state.databases[id(connection)] = connection
        # At the front, since a block of `execute_wrapper` removes the last one as it ends.
        connection.execute_wrappers.insert(0, _note_query)


def _note_query(
    execute: Callable[..., Any], sql: str, params: Any, many: bool, context: dict[str, Any]
) -> Any:
    database = context["connection"]
    is_copy = this_process.runs_only_jobs and is_in_memory(database)
    # Under `run_job`, a job shares the test's connection, and so sees all of its rows.
    if (ctx := current_job()) and (is_copy or not _is_in_test_transaction(database)):
        queried = state.queried.setdefault(ctx, set())
        if (use := (database.alias, is_copy)) not in queried:
            queried.add(use)
            ctx._log.leave_note(_TOPIC, json.dumps(use))
    return execute(sql, params, many, context)


def _warn(logger: logging.Logger, note: NoteLeft) -> None:
    """Runs in the test's process, which alone knows whether a transaction is open by now."""
    if note.topic == _TOPIC and (hint := _hint(note.job_name, *json.loads(note.text))):
        logger.warning("%s", hint)


def _explain_failure(ctx: JobContext) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        for use in state.queried.get(ctx, ()):
            if hint := _hint(ctx.job.name, *use):
                error.add_note(hint)
        raise


def _hint(job_name: str, alias: str, is_copy: bool) -> str | None:
    if is_copy:
        return (
            f"The test database {alias!r} is in memory, so {job_name} has only a copy of it from "
            "when the scheduler started. It sees no later rows, and the test sees none of its "
            f"writes. Use {_COMMIT}, and either give the database a file as its TEST NAME or pass "
            "isolated=False."
        )
    # A snapshot, since a job's thread may connect meanwhile.
    databases = filter(None, (reference() for reference in state.databases.valuerefs()))
    if any(each.alias == alias and _is_in_test_transaction(each) for each in databases):
        return (
            f"The test runs in a transaction on the database {alias!r}, and {job_name} has a "
            "connection of its own. It sees none of the test's rows, and may be locked out by "
            f"them. Use {_COMMIT}."
        )
    return None


def _is_in_test_transaction(database: Any) -> bool:
    return any(getattr(block, "_from_testcase", False) for block in database.atomic_blocks)
