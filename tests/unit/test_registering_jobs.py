import math

import pytest

from milvaion_worker import ConfigurationError, Worker, WorkerOptions


@pytest.fixture
def worker():
    return Worker(WorkerOptions(worker_id="mail-worker"))


def send(ctx):
    pass


def without_context():
    pass


def data_first(email: dict, ctx):
    pass


def two_inputs(ctx, to, subject):
    pass


def generator(ctx):
    yield


def test_the_decorator_returns_the_handler_unchanged(worker):
    assert worker.job("SendEmailJob")(send) is send


def test_a_name_that_differs_only_in_case_is_refused_and_the_first_is_located(worker):
    worker.add_job("SendEmailJob", send)

    with pytest.raises(ConfigurationError, match=r"^Cannot register 'SENDEMAILjob'") as caught:
        worker.add_job("SENDEMAILjob", lambda ctx: None)

    where = f"{__file__}:{send.__code__.co_firstlineno}"
    assert f"'SendEmailJob' is already registered at {where}" in str(caught.value)


@pytest.mark.parametrize(
    "name",
    ["", " Send", "Send\n", "mail:send", "Se\x00nd", "Se\ud800nd", "x" * 201, "😀" * 101],
    ids=lambda name: ascii(name)[:20],
)
def test_a_name_that_the_scheduler_cannot_hold_is_refused(worker, name):
    with pytest.raises(ConfigurationError, match="1 to 200 characters, with no colon"):
        worker.add_job(name, send)


@pytest.mark.parametrize("name", ["Job", "mail.Job", "é" * 120], ids=["Job", "dot", "long"])
def test_a_name_that_yields_no_usable_queue_needs_a_routing_pattern(worker, name):
    with pytest.raises(ConfigurationError, match="or set routing_pattern"):
        worker.add_job(name, send)

    worker.add_job(name, send, routing_pattern="mail-worker.other.*")


@pytest.mark.parametrize(
    ("options", "hint"),
    [
        ({"max_retry": 1}, "Did you mean 'max_retries'"),
        ({"max_retries": -1}, "max_retries cannot be -1"),
        ({"execution_timeout": "60"}, "a number of seconds"),
        ({"base_retry_delay": math.nan}, "a number of seconds"),
        ({"retry_jitter": 20}, "a ratio from 0 to 1"),
        ({"max_parallel_jobs": 0}, "a whole number from 1"),
        ({"data_schema": "{"}, "data_schema"),
    ],
)
def test_a_bad_option_names_the_job_and_the_fix(worker, options, hint):
    with pytest.raises(ConfigurationError, match=f"^Cannot register 'SendEmailJob': .*{hint}"):
        worker.add_job("SendEmailJob", send, **options)


@pytest.mark.parametrize(
    ("handler", "hint"),
    [
        (None, "must be a function"),
        (without_context, "takes no context"),
        (data_first, "'email', must be the JobContext"),
        (two_inputs, "Nothing supplies the handler's parameter 'subject'"),
        (generator, "is a generator"),
    ],
)
def test_a_handler_that_could_never_be_called_is_refused_at_once(worker, handler, hint):
    with pytest.raises(ConfigurationError, match=hint):
        worker.add_job("SendEmailJob", handler)


def test_a_decorator_without_a_name_shows_how_to_write_it(worker):
    with pytest.raises(ConfigurationError, match=r'@worker\.job\("SendEmailJob"\)'):
        worker.job(send)
