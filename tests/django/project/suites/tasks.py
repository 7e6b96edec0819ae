import asyncio
import re
import uuid
from datetime import timedelta
from unittest import mock

import pytest
from django.conf import settings
from django.core import checks
from django.utils import timezone
from shop.tasks_api import exceptions, package, signals

from milvaion_worker import JobAborted, JobContext, Run
from milvaion_worker.contrib.django import TaskBackend, use_client
from milvaion_worker.contrib.django.worker import worker
from milvaion_worker.testing import LocalScheduler, run_job
from orders import tasks
from tests.support.waiting import Waiter


@pytest.fixture(scope="module", autouse=True)
def scheduler():
    with LocalScheduler(worker) as scheduler, use_client(scheduler):
        yield scheduler


@pytest.fixture
def finish(scheduler):
    def finish(result):
        scheduler.get_run(result.id).wait(30)
        result.refresh()
        return result

    return finish


def messages_of(scheduler, result):
    return [line.message for line in scheduler.get_run(result.id).logs()]


def test_the_backend_is_of_the_api_that_the_project_uses():
    assert isinstance(package.task_backends["default"], TaskBackend)
    assert TaskBackend.__base__.__module__ == f"{settings.TASKS_API}.backends.base"


def test_a_task_runs_as_the_job_of_its_path_and_its_result_is_read_back(scheduler, finish):
    result = tasks.echo.enqueue(1, (0.1, b"x"), Args={"a": None})
    assert (result.status, result.args) == ("READY", [1, [0.1, "x"]])

    finish(result)

    assert scheduler.get_run(result.id).job_name == "orders.tasks.echo"
    for each in (result, tasks.echo.get_result(result.id)):
        assert isinstance(each, package.TaskResult)
        assert each.return_value == [[1, [0.1, "x"]], {"Args": {"a": None}}]
        assert (each.attempts, each.errors, each.backend) == (1, [], "default")
        assert each.enqueued_at <= each.started_at == each.last_attempted_at <= each.finished_at


@pytest.mark.parametrize("value", ["12", None, "null", "", 10**30, {"return_value": 1}])
def test_a_return_value_comes_back_as_it_was(finish, value):
    assert finish(tasks.echo.enqueue(only=value)).return_value == value


def test_async_tasks_and_async_calls(finish):
    async def use():
        result = await tasks.echo_later.aenqueue("12")
        await asyncio.to_thread(finish, await tasks.echo_later.aget_result(result.id))
        await result.arefresh()
        return result.return_value

    assert asyncio.run(use()) == "12"


@pytest.mark.parametrize(
    ("task", "args", "error"),
    [
        (tasks.fail, [], tasks.OutOfStock),
        (tasks.echo_later, ["raise"], tasks.OutOfStock),
        (tasks.return_object, [], TypeError),
        (tasks.overrun, [], TimeoutError),
        (tasks.crash, [], RuntimeError),
    ],
)
def test_a_failure_has_its_class_and_is_not_retried(finish, task, args, error):
    result = finish(task.enqueue(*args))

    assert result.status == "FAILED"
    assert [each.exception_class for each in result.errors] == [error]
    assert result.attempts <= 1
    assert result.finished_at


def test_an_outcome_is_complete_before_its_log_has_arrived(finish):
    failed, returned = finish(tasks.fail.enqueue()), finish(tasks.echo.enqueue(only=1))
    assert "no pears" in failed.errors[0].traceback

    with mock.patch.object(Run, "logs", return_value=[]):
        failed.refresh()
        returned.refresh()

    assert [each.exception_class for each in failed.errors] == [tasks.OutOfStock]
    assert (returned.return_value, returned.attempts) == (1, 1)


def test_a_running_task_can_be_cancelled(scheduler, finish):
    result = tasks.hang.enqueue()
    Waiter().until(lambda: "hanging" in messages_of(scheduler, result), "the task to start")
    result.refresh()
    assert (result.status, result.attempts) == ("RUNNING", 1)

    scheduler.get_run(result.id).cancel()

    assert finish(result).status == "FAILED"
    assert [each.exception_class for each in result.errors] == [JobAborted]
    assert "signal finished TaskBackend FAILED" in messages_of(scheduler, result)


def test_a_task_with_retries_is_told_its_attempt_and_keeps_earlier_errors(finish):
    result = finish(tasks.fail_once.enqueue("pears"))

    assert result.return_value == [2, result.id, ["pears"]]
    assert result.attempts == 2
    assert [each.exception_class for each in result.errors] == [KeyError]
    assert result.started_at < result.last_attempted_at


def test_signals_are_sent(scheduler, finish):
    on_enqueued = mock.Mock()

    def receiver(sender, task_result, **_):
        on_enqueued(sender, task_result)

    signals.task_enqueued.connect(receiver)
    result = tasks.echo.enqueue()
    on_enqueued.assert_called_once_with(TaskBackend, result)

    for each, status in [(result, "SUCCESSFUL"), (tasks.echo_later.enqueue("raise"), "FAILED")]:
        sent = [text for text in messages_of(scheduler, finish(each)) if text.startswith("signal")]
        assert sent == [
            "signal started TaskBackend RUNNING",
            f"signal finished TaskBackend {status}",
        ]


def test_run_after_delays_a_task_unless_it_is_past(scheduler, finish):
    now = timezone.now()
    later = tasks.echo.using(run_after=now + timedelta(hours=1)).enqueue()
    soon = tasks.fail_once.using(run_after=now + timedelta(seconds=0.2)).enqueue("")
    past = tasks.echo.using(run_after=now - timedelta(hours=1)).enqueue()

    assert finish(past).status == "SUCCESSFUL"
    assert finish(soon).return_value[1] == soon.id
    later.refresh()
    assert (later.status, later.started_at) == ("READY", None)
    assert later.enqueued_at >= now
    scheduler.get_run(later.id).cancel()
    assert finish(later).status == "FAILED"


def test_a_project_without_time_zones_can_use_run_after(settings, finish):
    settings.USE_TZ = False

    result = finish(tasks.echo.using(run_after=timezone.now()).enqueue(only=1))

    assert result.return_value == 1


def test_only_a_run_of_a_known_task_has_a_result(scheduler):
    for result_id in (str(uuid.uuid4()), "nonsense", scheduler.dispatch("PingJob").id):
        with pytest.raises(exceptions.TaskResultDoesNotExist):
            tasks.echo.get_result(result_id)
    with pytest.raises(exceptions.TaskResultMismatch):
        tasks.fail.get_result(tasks.echo.enqueue().id)


def test_a_task_can_be_moved_to_this_backend_and_is_warned_of_another_queue(finish, caplog):
    assert finish(tasks.of_other_backend.using(backend="default").enqueue()).return_value == "Order"
    assert finish(tasks.echo.using(queue_name="mail").enqueue(only=1)).return_value == 1
    assert "runs on the workers of 'default'" in caplog.text


def test_what_cannot_be_honoured_or_sent_is_refused_at_once():
    with pytest.raises(exceptions.TaskException, match="priority"):
        tasks.echo.using(priority=1)
    with pytest.raises(exceptions.TaskException, match="Queue 'male'"):
        tasks.echo.using(queue_name="male")
    with pytest.raises(TypeError, match="Unsupported type"):
        tasks.echo.enqueue(object())


def test_a_task_enqueues_through_the_client_of_its_job():
    with mock.patch.object(JobContext, "client") as client:
        client.dispatch.return_value.id = "follow-up"

        result = run_job(worker, "orders.tasks.enqueue_another")

    assert result.result["return_value"] == "follow-up"
    assert client.dispatch.call_args.args[0] == "orders.tasks.echo"


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"execution_timout": 1}, "E002 .* Did you mean 'execution_timeout'"),
        ({"tasks": {"orders.tasks.echo": {"max_retries": -1}}}, "E002 .* max_retries cannot be"),
        ({"tasks": ["orders.tasks.echo"]}, "E002 .* Write them as"),
        ({"TASKS": {"orders.tasks.eho": {}}}, "W001 .* Did you mean 'orders.tasks.echo'"),
        ({}, "W002 No task can be enqueued. The project has no api_url"),
    ],
)
def test_system_checks_name_what_is_wrong(settings, options, said):
    settings.TASKS = settings.TASKS | {"default": settings.TASKS["default"] | {"OPTIONS": options}}

    assert re.search(said, "\n".join(f"{each.id} {each.msg}" for each in checks.run_checks()))


def test_a_complete_set_up_passes_the_system_checks(settings):
    settings.MILVAION = {"worker_id": "shop", "api_url": "http://127.0.0.1:1"}

    assert checks.run_checks() == []


def test_a_result_that_is_too_large_is_not_signalled_as_a_success():
    attempt = run_job(worker, tasks.echo.module_path, {"args": ["x" * 1_000_000]})

    assert "too large" in attempt.error
    finished = [line.message for line in attempt.logs if "signal finished" in line.message]
    assert finished == ["signal finished TaskBackend FAILED"]
