"""Each of these names is a promise. Add to them with care, and never take one away."""

import importlib

import pytest

PUBLIC = {
    "milvaion_worker": """
        Worker WorkerOptions KafkaOptions JobContext Depends Status __version__
        ConfigurationError Defer JobAborted PermanentJobError RetryAfter
        Client AsyncClient Run AsyncRun RunResult LogLine DeadJob Stats
        ClientError AuthenticationError InvalidRequestError NotFoundError OutcomeUnknownError
        PermissionDeniedError RefusedError UnavailableError UnexpectedReplyError
    """,
    "milvaion_worker.events": """
        Event WorkerStarted WorkerIdle WorkerStopping ConnectionLost ConnectionRestored
        JobEvent JobStarted JobLogged JobFailed JobFinished
    """,
    "milvaion_worker.testing": "AttemptResult LocalScheduler run_job",
    "milvaion_worker.contrib.django": "install dispatch_on_commit",
    "milvaion_worker.contrib.opentelemetry": "install",
    "milvaion_worker.contrib.sentry": "install",
}
METHODS = {
    "Worker": "job add_job schedule warm_up around_job on run",
    "JobContext": "abort_reason is_aborted raise_if_aborted debug info log warn warning error",
    "Client": """
        from_env dispatch get_run stats dead_jobs get_dead_job retry_dead_job resolve_dead_job close
    """,
    "Run": "status logs cancel wait",
}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_module_exports_exactly_its_public_names(name):
    module = importlib.import_module(name)

    assert set(module.__all__) == set(PUBLIC[name].split())
    assert all(hasattr(module, export) for export in module.__all__)


@pytest.mark.parametrize("name", METHODS)
def test_a_class_has_exactly_its_public_methods(name):
    cls = getattr(importlib.import_module("milvaion_worker"), name)

    assert {member for member in dir(cls) if not member.startswith("_")} == set(
        METHODS[name].split()
    )
