"""The class that the setting `TASKS` names."""

import functools
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from django.core import checks
from django.utils import timezone

from milvaion_worker import ConfigurationError, InvalidRequestError, NotFoundError
from milvaion_worker.contrib.django.clients import get_client
from milvaion_worker.contrib.django.conf import client_options, require
from milvaion_worker.contrib.django.task_backend import api, registry, results
from milvaion_worker.contrib.django.task_backend.discovery import discover_tasks
from milvaion_worker.contrib.django.task_backend.handlers import handler_for
from milvaion_worker.contrib.django.task_backend.options import job_options_by_task
from milvaion_worker.contrib.django.task_backend.records import TaskCall
from milvaion_worker.options.fields import did_you_mean


class TaskBackend(api.BaseTaskBackend):  # type: ignore[misc]
    """Runs each task as the job that is named by its `module_path`."""

    supports_async_task = True
    supports_defer = True
    supports_get_result = True

    _is_milvaion = True
    """Lets `discovery` tell this class without importing the tasks API."""

    def validate_task(self, task: Any) -> None:
        """Django calls it for every task that is defined, which is how a worker learns of them."""
        super().validate_task(task)
        self._register(task)

    def enqueue(self, task: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        self.validate_task(task)
        name, run_after = task.module_path, task.run_after
        if task.queue_name != (own_queue := registry.tasks[name].queue_name):
            _warn_of_other_queue(name, own_queue, task.queue_name)
        if run_after and timezone.is_naive(run_after):  # Allowed without USE_TZ.
            run_after = timezone.make_aware(run_after)
        call = TaskCall(api.normalize_json(args), api.normalize_json(kwargs), timezone.now())
        run = get_client().dispatch(name, call, delay=run_after)
        result = results.new_result(task, run.id, self.alias, **vars(call))
        api.signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        """Its `args` and `kwargs` are empty, since Milvaion keeps no data with a run."""
        client = get_client()
        try:
            run = client.get_run(result_id)
            if run.job_name not in registry.tasks:
                discover_tasks()
            if task := registry.tasks.get(run.job_name):
                return results.read_result(task, run, self.alias)
        except (NotFoundError, InvalidRequestError) as error:
            raise api.exceptions.TaskResultDoesNotExist(result_id) from error
        raise api.exceptions.TaskResultDoesNotExist(
            f"{result_id} is a run of {run.job_name}, which is no task that this process knows."
        )

    def check(self, **_arguments: Any) -> Iterator[Any]:
        try:
            named = filter(None, self._job_options)
            discover_tasks()
        except ConfigurationError as error:
            yield checks.Error(str(error), id="milvaion_worker.E002")
            return
        for name in named:
            if name not in registry.tasks:
                yield checks.Warning(
                    f"The OPTIONS of TASKS[{self.alias!r}] name {name!r}, which is no known task."
                    f"{did_you_mean(name, registry.tasks)}",
                    id="milvaion_worker.W001",
                )
        try:
            require("worker_id", client_options())
        except ConfigurationError as error:
            yield checks.Warning(f"No task can be enqueued. {error}", id="milvaion_worker.W002")

    @functools.cached_property
    def _job_options(self) -> dict[str | None, dict[str, Any]]:
        return job_options_by_task(self.alias, self.options)

    def _register(self, task: Any) -> None:
        name = task.module_path
        if not (known := registry.tasks.get(name)):
            options = self._job_options.get(name, self._job_options[None])
            registry.jobs.add_job(name, handler_for(task, self.alias, type(self)), **options)
        # `using()` makes a task of the same function, and reloading a module one of another.
        if not known or known.func is not task.func:
            registry.tasks[name] = task


@functools.cache
def _warn_of_other_queue(name: str, own_queue: str, queue: str) -> None:
    logging.getLogger("milvaion_worker").warning(
        "%s was enqueued for the queue %r, but runs on the workers of %r, in which it is defined. "
        "Milvaion routes by task. To move it, change the queue_name of its @task.",
        name,
        queue,
        own_queue,
    )
