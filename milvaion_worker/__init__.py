"""Write workers for the Milvaion job scheduler. Each job runs in a process of its own."""

from milvaion_worker.client.asynchronous import AsyncClient
from milvaion_worker.client.batches import AsyncBatch
from milvaion_worker.client.blocking import Batch, Client, Run
from milvaion_worker.client.records import DeadJob, LogLine, RunResult, Stats
from milvaion_worker.client.runs import AsyncRun
from milvaion_worker.client.workflow_results import StepResult, WorkflowResult
from milvaion_worker.client.workflow_runs import AsyncWorkflowRun, WorkflowRun
from milvaion_worker.errors import (
    AuthenticationError,
    BatchDispatchError,
    ClientError,
    ConfigurationError,
    Defer,
    InvalidRequestError,
    JobAborted,
    NotFoundError,
    OutcomeUnknownError,
    PermanentJobError,
    PermissionDeniedError,
    RefusedError,
    RetryAfter,
    UnavailableError,
    UnexpectedReplyError,
)
from milvaion_worker.jobs.registration.job_ref import JobRef
from milvaion_worker.jobs.registration.registry import Jobs
from milvaion_worker.jobs.registration.signature import Depends
from milvaion_worker.jobs.running.context import JobContext
from milvaion_worker.jobs.workflows.workflow import Step, Workflow
from milvaion_worker.options import KafkaOptions, WorkerOptions
from milvaion_worker.options.limit import Limit
from milvaion_worker.protocol.outcomes import Status
from milvaion_worker.protocol.progress import Progress
from milvaion_worker.version import __version__
from milvaion_worker.worker import Worker

__all__ = [
    "AsyncBatch",
    "AsyncClient",
    "AsyncRun",
    "AsyncWorkflowRun",
    "AuthenticationError",
    "Batch",
    "BatchDispatchError",
    "Client",
    "ClientError",
    "ConfigurationError",
    "DeadJob",
    "Defer",
    "Depends",
    "InvalidRequestError",
    "JobAborted",
    "JobContext",
    "JobRef",
    "Jobs",
    "KafkaOptions",
    "Limit",
    "LogLine",
    "NotFoundError",
    "OutcomeUnknownError",
    "PermanentJobError",
    "PermissionDeniedError",
    "Progress",
    "RefusedError",
    "RetryAfter",
    "Run",
    "RunResult",
    "Stats",
    "Status",
    "Step",
    "StepResult",
    "UnavailableError",
    "UnexpectedReplyError",
    "Worker",
    "WorkerOptions",
    "Workflow",
    "WorkflowResult",
    "WorkflowRun",
    "__version__",
]
