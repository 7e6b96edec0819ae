"""Libraries that will fail in a forked job, because they have started threads or a GPU context."""

import re
import sys

from milvaion_worker.execution.fork_safety import openmp
from milvaion_worker.execution.fork_safety.references import (
    Predicate,
    instance_of,
    part_of,
    used_by_jobs,
    used_without_forking,
)
from milvaion_worker.execution.fork_safety.streams import would_share_streams
from milvaion_worker.execution.fork_safety.threads import native_thread_names, python_threads
from milvaion_worker.jobs.registration.app import App

_OR_SPAWN = 'or set isolation="spawn" on the worker or on the jobs that use it.'
_GPU_PACKAGES = ("cupy", "jax", "tensorflow", "torch")
_LOGURU_WRITER = "loguru._handler"


def find_kafka_clients(app: App) -> str | None:
    kafka = sys.modules.get("confluent_kafka.cimpl")
    if not kafka or not (clients := native_thread_names().count("rdk:main")):
        return None
    is_client = instance_of(kafka.Producer, kafka.Consumer, kafka._AdminClientImpl)
    if _is_only_used_without_forking(app, is_client, count=clients):
        return None
    return (
        "A confluent-kafka client was created before the fork, and jobs will not have its threads. "
        "A job that uses the Producer will be Completed with nothing sent, or hang in flush(). "
        f"A Consumer or an AdminClient will hang. Create it in a dependency, {_OR_SPAWN}"
    )


def find_polars_pool(app: App) -> str | None:
    # The import alone starts other threads, such as `polars-ooc-clea`, which no job waits for.
    if not any(re.fullmatch(r"polars-\d+", name) for name in native_thread_names()):
        return None
    if _is_only_used_without_forking(app, part_of("polars")):
        return None
    return (
        "polars has started its thread pool before the fork, so a job that uses polars will hang "
        f"until its timeout. Read and query data only in jobs and dependencies, {_OR_SPAWN}"
    )


def find_openmp_pools(app: App) -> str | None:
    if not (paths := ", ".join(openmp.find_unreleasable_pools())):
        return None
    return (
        f"OpenMP has started its thread pool before the fork, and {paths} is too old to end it, so "
        "a job that uses the pool will hang until its timeout. Upgrade the package that brings "
        'that file, use it only in jobs and dependencies, or set isolation="spawn" on the worker.'
    )


def find_cuda_context(app: App) -> str | None:
    # Not by an open /dev/nvidia*: counting the GPUs opens those too, and does no harm.
    torch_cuda = sys.modules.get("torch.cuda")
    has_context = "cuda-EvtHandlr" in native_thread_names() or (
        torch_cuda and torch_cuda.is_initialized()
    )
    if not has_context or _is_only_used_without_forking(app, part_of(*_GPU_PACKAGES)):
        return None
    return (
        "CUDA was started before the fork, so a job that uses the GPU will fail. Load the model "
        f'in a dependency with scope="process" and raise jobs_per_process, {_OR_SPAWN}'
    )


def find_loguru_queue(app: App) -> str | None:
    if _LOGURU_WRITER not in python_threads().values():
        return None
    return (
        "A loguru sink has enqueue=True, so all jobs share the lock of its queue. Once a job is "
        "killed while it logs, every later job that logs will hang until its timeout. Remove "
        'enqueue=True, or set isolation="spawn" on the worker.'
    )


def find_other_threads(app: App) -> str | None:
    # loguru has a warning of its own, and psycopg's pool opens anew wherever streams are reset.
    known = (_LOGURU_WRITER, "psycopg_pool.") if would_share_streams(app) else _LOGURU_WRITER
    names = [each.name for each, module in python_threads().items() if not module.startswith(known)]
    if not names:
        return None
    return (
        f"These threads are running before the fork, and will not exist in jobs: {', '.join(names)}"
        ". A job that waits for one, or for a lock that one holds now, will hang. Start a thread "
        "that jobs need in a dependency, and any other in a @worker.on(WorkerStarted) listener, "
        'or set isolation="spawn" on the worker.'
    )


def _is_only_used_without_forking(app: App, is_wanted: Predicate, count: int = 1) -> bool:
    """What nothing is seen to use stays a hazard, since the search can miss a job's use of it."""
    is_accounted_for = len(used_without_forking(app, is_wanted)) >= count
    return is_accounted_for and not used_by_jobs(app, ("fork",), is_wanted)
