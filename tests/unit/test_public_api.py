"""Each of these names is a promise. Add to them with care, and never take one away."""

import importlib
from collections.abc import Mapping

import pytest

from milvaion_worker.testing import run_job

PUBLIC = {
    "milvaion_worker": """
        Worker WorkerOptions KafkaOptions JobContext Jobs JobRef Depends Limit Status __version__
        ConfigurationError Defer JobAborted PermanentJobError RetryAfter
        Client AsyncClient Run AsyncRun Batch AsyncBatch RunResult Progress LogLine DeadJob Stats
        ClientError AuthenticationError InvalidRequestError NotFoundError OutcomeUnknownError
        PermissionDeniedError RefusedError UnavailableError UnexpectedReplyError
        BatchDispatchError
        Workflow Step WorkflowRun AsyncWorkflowRun WorkflowResult StepResult
    """,
    "milvaion_worker.events": """
        Event WorkerStarted WorkerIdle WorkerStopping ConnectionLost ConnectionRestored
        JobEvent JobStarted JobLogged JobFailed JobFinished
    """,
    "milvaion_worker.testing": "AttemptResult LocalScheduler run_job",
    "milvaion_worker.contrib.django": """
        install dispatch_on_commit get_client get_async_client use_client
    """,
    "milvaion_worker.contrib.opentelemetry": "install instrument",
    "milvaion_worker.contrib.sentry": "install",
}
CLIENT = """
    from_env dispatch get_run stats dead_jobs get_dead_job retry_dead_job resolve_dead_job close
    dispatch_many get_batch runs trigger get_workflow_run
"""
SCHEDULED_JOB = "id name display_name raw_data execute_at execution_timeout zombie_timeout"
RUN = "status logs progress cancel wait"
JOB_EVENT = "job_name occurrence_id retry_count"
LOG_LINE = "timestamp level message category data"
MEMBERS = {
    "Worker": "job add_job schedule workflow warm_up include around_job on run",
    "Jobs": "job add_job schedule workflow warm_up",
    "Workflow": "input step",
    "Step": "keys",
    "WorkflowRun": "status steps cancel wait",
    "AsyncWorkflowRun": "status steps cancel wait",
    "WorkflowResult": "status error steps failed_step",
    "StepResult": "status result error run_id",
    "JobRef": "name data result worker_id",
    "JobContext": """
        abort_reason is_aborted raise_if_aborted debug info log warn warning error
        client async_client checkpoint save_checkpoint is_draining progress
    """,
    "Depends": "factory scope",
    "Client": CLIENT,
    "AsyncClient": CLIENT,
    "LocalScheduler": f"{CLIENT} drain",
    "Run": RUN,
    "AsyncRun": RUN,
    "Batch": "counts wait cancel",
    "AsyncBatch": "counts wait cancel",
    "Limit": "amount key name",
    "RunResult": "status result error duplicate_of",
    "LogLine": LOG_LINE,
    "DeadJob": "id job_name occurrence_id data raw_data error retry_count failed_at resolved",
    "Stats": "queued running completed failed cancelled timed_out dead",
    "AttemptResult": """
        status result error logs retry_in retry_after dead_lettered dispatched checkpoint progress
    """,
    "WorkerStarted": "worker_id instance_id",
    "WorkerStopping": "reason",
    "ConnectionLost": "service reason",
    "ConnectionRestored": "service",
    "JobStarted": JOB_EVENT,
    "JobLogged": f"{JOB_EVENT} {LOG_LINE}",
    "JobFailed": f"{JOB_EVENT} error error_type will_retry",
    "JobFinished": f"{JOB_EVENT} outcome duration status retry_in dropped_logs",
}


def public(names):
    return {name for name in names if not name.startswith("_")}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_module_exports_exactly_its_public_names(name):
    module = importlib.import_module(name)

    assert set(module.__all__) == set(PUBLIC[name].split())
    assert all(hasattr(module, export) for export in module.__all__)


@pytest.mark.parametrize("name", MEMBERS)
def test_a_class_has_exactly_its_public_methods_and_fields(name):
    (home,) = (module for module, names in PUBLIC.items() if name in names.split())
    cls = getattr(importlib.import_module(home), name)

    members = [*dir(cls), *getattr(cls, "__dataclass_fields__", ())]
    assert public(members) == set(MEMBERS[name].split())


def test_a_context_and_its_job_have_exactly_their_public_attributes(worker):
    seen = []
    worker.add_job("PeekJob", seen.append)

    run_job(worker, "PeekJob")

    (ctx,) = seen
    assert public(vars(ctx)) == {
        "job",
        "occurrence_id",
        "retry_count",
        "data",
        "raw_data",
        "headers",
    }
    assert public(dir(ctx.job)) - public(dir(Mapping)) == set(SCHEDULED_JOB.split())
