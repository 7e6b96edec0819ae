import math
import os
import string
import traceback
from datetime import timedelta
from urllib.parse import quote

import pytest
import redis
import yarl

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.options import WorkerOptions
from milvaion_worker.options.cpus import usable_cpus
from milvaion_worker.options.redis_url import read_sentinel_url

PASSWORD = "s3cr3t"

GOOD_VARIABLES = [
    ("WORKER_ID", "Mail.worker_2", "worker_id", "Mail.worker_2"),
    ("RABBITMQ_URL", "amqps://u:p%2F@mq:5671/v", "rabbitmq_url", "amqps://u:p%2F@mq:5671/v"),
    ("RABBITMQ_URL", "amqp://u:p@[::1]:5672/", "rabbitmq_url", "amqp://u:p@[::1]:5672/"),
    ("RABBITMQ_QUEUE_TYPE", "Quorum", "queue_type", "quorum"),
    ("REDIS_URL", "rediss://:p@cache/2", "redis_url", "rediss://:p@cache/2"),
    ("REDIS_URL", "False", "redis_url", None),
    ("REDIS_KEY_PREFIX", "Acme:Jobs:", "redis_key_prefix", "Acme:Jobs:"),
    ("EXECUTION_TIMEOUT_SECONDS", "0", "execution_timeout", 0),
    ("KILL_GRACE_SECONDS", "0.5", "kill_grace", 0.5),
    ("MAX_PARALLEL_JOBS", "7", "max_parallel_jobs", 7),
    ("ISOLATION", "THREAD", "isolation", "thread"),
    ("DEFAULT_MAX_RETRIES", "inf", "default_max_retries", math.inf),
    ("DEFAULT_BACKOFF_SECONDS", "12", "default_backoff", 12),
    ("JOB_LOG_LEVEL", "warning", "job_log_level", "WARNING"),
    ("JOB_LOG_LEVEL", "None", "job_log_level", None),
]


@pytest.mark.parametrize(("variable", "text", "option", "value"), GOOD_VARIABLES)
def test_a_variable_is_read_however_an_env_file_leaves_it(
    set_variables, variable, text, option, value
):
    for form in ["{}", '"{}"', "'{}'", "{}\r", "{}\n", "  {}\t ", ' "{}" \r', '" {} "']:
        set_variables(**{variable: form.format(text)})

        assert getattr(WorkerOptions.from_env(), option) == value, form


@pytest.mark.parametrize("blank", ["", " ", "\r", '""', "''\r"])
def test_an_empty_variable_counts_as_unset(set_variables, blank):
    set_variables(**{row[0]: blank for row in GOOD_VARIABLES if row[0] != "WORKER_ID"})

    assert WorkerOptions.from_env() == WorkerOptions(worker_id="mail-worker")


@pytest.mark.parametrize(
    ("variable", "text", "fix"),
    [
        ("WORKER_ID", "mail:worker", "letters, digits"),
        ("WORKER_ID", "w" * 101, "up to 100"),
        ("RABBITMQ_URL", "localhost:5672", "amqp://user:password@host"),
        ("RABBITMQ_URL", "amqp://one,two/", "one host"),
        ("RABBITMQ_URL", "amqp://u:p@one:5672,two:5672/", "one whole URL for each host"),
        ("RABBITMQ_URL", " , ", "amqp://user:password@host"),
        ("RABBITMQ_QUEUE_TYPE", "stream", "MilvaionConfig:RabbitMQ:QueueType"),
        ("REDIS_URL", "true", "redis://"),
        ("REDIS_KEY_PREFIX", "Acme:  # production", "line of its own"),
        ("REDIS_KEY_PREFIX", '"Acme:" # production', "line of its own"),
        ("EXECUTION_TIMEOUT_SECONDS", "30s", "number of seconds"),
        ("EXECUTION_TIMEOUT_SECONDS", "-1", "from 0"),
        ("EXECUTION_TIMEOUT_SECONDS", "nan", "number of seconds"),
        ("KILL_GRACE_SECONDS", "1,5", "number of seconds"),
        ("HEARTBEAT_INTERVAL_SECONDS", "61", "up to 60"),
        ("HEARTBEAT_INTERVAL_SECONDS", "0", "above 0"),
        ("MAX_PARALLEL_JOBS", "0", "whole number from 1"),
        ("MAX_PARALLEL_JOBS", "2.5", "whole number"),
        ("ISOLATION", "process", "'fork', 'spawn' or 'thread'"),
        ("DEFAULT_RETRY_JITTER", "20", "from 0 to 1"),
        ("JOB_LOG_LEVEL", "loud", "debug, info"),
    ],
)
def test_a_bad_value_names_the_variable_and_the_fix(set_variables, variable, text, fix):
    set_variables(**{variable: text})

    with pytest.raises(ConfigurationError, match=f"^MILVAION_{variable} ") as caught:
        WorkerOptions.from_env()

    assert fix in str(caught.value)


def test_quotes_keep_a_hash_in_the_value(set_variables):
    set_variables(VERSION='"build #12"')

    assert WorkerOptions.from_env().version == "build #12"


def test_a_missing_worker_id_names_both_ways_to_give_one(set_variables):
    set_variables(WORKER_ID="")

    with pytest.raises(ConfigurationError, match="Set MILVAION_WORKER_ID, or pass worker_id"):
        WorkerOptions.from_env()


def test_an_argument_beats_a_variable_even_a_bad_one(set_variables):
    set_variables(MAX_PARALLEL_JOBS="many", REDIS_URL="redis://cache")

    options = WorkerOptions.from_env(max_parallel_jobs=3, redis_url=None)

    assert (options.max_parallel_jobs, options.redis_url) == (3, None)


def test_a_misspelt_argument_gets_the_nearest_name(set_variables):
    with pytest.raises(ConfigurationError, match="Did you mean 'max_parallel_jobs'"):
        WorkerOptions.from_env(max_paralel_jobs=3)


def test_a_duration_can_be_a_timedelta():
    assert WorkerOptions(worker_id="w", kill_grace=timedelta(minutes=1.5)).kill_grace == 90


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("max_parallel_jobs", True),
        ("max_parallel_jobs", "4"),
        ("execution_timeout", "30"),
        ("execution_timeout", None),
        ("kill_grace", timedelta(seconds=-1)),
        ("rabbitmq_url", "amqp://host/\n"),
        ("rabbitmq_url", []),
        ("rabbitmq_url", ["amqp://host/", None]),
        ("logger", "app"),
    ],
)
def test_a_bad_argument_is_refused_on_construction(option, value):
    with pytest.raises(ConfigurationError, match=f"^{option} .* It must be"):
        WorkerOptions(worker_id="w", **{option: value})


ONE, TWO = f"amqp://user:{PASSWORD},@one:5672/", f"amqps://user:a,amqp:{PASSWORD}@two/v?name=a,b"


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (ONE, ONE),
        (TWO, TWO),
        (f"{ONE},", ONE),
        ([ONE], ONE),
        (f"{ONE},{TWO}", (ONE, TWO)),
        (f"{ONE} ,  {TWO}, ", (ONE, TWO)),
        (f"{ONE},,{TWO},{ONE}", (ONE, TWO)),
        ([ONE, f" {TWO}", ""], (ONE, TWO)),
    ],
)
def test_rabbitmq_url_takes_several_hosts_and_a_comma_in_a_password(given, expected):
    options = WorkerOptions(worker_id="w", rabbitmq_url=given)

    assert options.rabbitmq_url == expected
    assert PASSWORD not in repr(options)


def test_repr_shows_the_hosts_but_no_password():
    options = WorkerOptions(
        worker_id="w",
        rabbitmq_url=f"amqp://user:{PASSWORD}@{PASSWORD}@mq:5672/jobs",
        redis_url=f"redis://cache:6379?password={PASSWORD}",
    )

    assert PASSWORD not in f"{options!r} {options}"
    assert "amqp://mq:5672/jobs" in repr(options)
    assert "redis://cache:6379" in repr(options)


def test_a_space_after_a_comma_is_no_part_of_a_sentinels_name():
    assert read_sentinel_url("redis+sentinel://a:1, b:2/main").sentinels == (("a", 1), ("b", 2))


def test_a_sentinel_url_names_sentinels_and_a_master_and_shows_no_password():
    place = "a,[::1]:7000,[::2]/my%20master/2"
    url = f"rediss+sentinel://user:{PASSWORD},@@{place}?sentinel_password={PASSWORD}"

    options = WorkerOptions(worker_id="w", redis_url=url)
    read = read_sentinel_url(options.redis_url)

    assert read.sentinels == (("a", 26379), ("::1", 7000), ("::2", 26379))
    assert read.master_name == "my master"
    assert read.plain_url == f"rediss://user:{PASSWORD},@@a/2?sentinel_password={PASSWORD}"
    assert f"'rediss+sentinel://{place}'" in repr(options)
    assert PASSWORD not in f"{options!r} {read!r}"


@pytest.mark.parametrize(
    ("variable", "text"),
    [
        ("RABBITMQ_URL", f"amqp://user:{PASSWORD}/x@mq/"),
        ("RABBITMQ_URL", f"amqp://user:12/{PASSWORD}@mq/"),
        ("RABBITMQ_URL", f"amqp://user:12?{PASSWORD}@mq/"),
        ("RABBITMQ_URL", f"amqp://user:12#{PASSWORD}@mq/"),
        ("RABBITMQ_URL", f"amqp://user:{PASSWORD}"),
        ("RABBITMQ_URL", f"amqp://user:[{PASSWORD}]@mq/"),
        ("RABBITMQ_URL", f"http://user:{PASSWORD}@mq/"),
        ("RABBITMQ_URL", f"amqp://one/,http://user:{PASSWORD}@two/"),
        ("RABBITMQ_URL", f"amqp://one/,user:{PASSWORD}@two/"),
        ("REDIS_URL", f"cache:6379,password={PASSWORD}"),
        ("REDIS_URL", f"redis://:{PASSWORD}@a:6379,b:6379"),
        ("REDIS_URL", "redis://a:7000/0,redis://b:7001/0"),
        ("RABBITMQ_URL", "amqp://a/v;amqp://b/v"),
        ("REDIS_URL", f"redis+sentinel://:{PASSWORD}@a,b"),
        ("REDIS_URL", f"redis+sentinel://:{PASSWORD}@a,,b/main"),
        ("REDIS_URL", f"redis+sentinel://:{PASSWORD}@a,b:port/main"),
        ("REDIS_URL", f"redis+sentinel://:{PASSWORD}@a/main/first"),
        ("REDIS_URL", f"redis+sentinel://user:12/{PASSWORD}@a/main"),
        ("REDIS_URL", f"redis+sentinel://user:12/x?{PASSWORD}@a/main"),
        ("WORKER_ID", f"mail\rMILVAION_REDIS_URL=redis://:{PASSWORD}@cache"),
    ],
)
def test_a_refused_value_keeps_its_password_out_of_the_traceback(set_variables, variable, text):
    set_variables(**{variable: text})

    with pytest.raises(ConfigurationError, match=variable) as caught:
        WorkerOptions.from_env()

    assert PASSWORD not in "".join(traceback.format_exception(caught.value))
    assert caught.value.__context__ is None


@pytest.mark.parametrize(
    ("option", "scheme", "read_password"),
    [
        ("rabbitmq_url", "amqp", lambda url: yarl.URL(url).password),
        ("redis_url", "redis", lambda url: redis.connection.parse_url(url)["password"]),
    ],
)
def test_any_password_arrives_or_gets_advice_that_works(option, scheme, read_password):
    def arriving(password):
        options = WorkerOptions(worker_id="w", **{option: f"{scheme}://user:{password}@host"})
        return read_password(getattr(options, option))

    for odd in [*string.punctuation, " ", "[::1]", *"\xfc\xa0\u2100\uff03\uff05"]:
        password = f"{PASSWORD}{odd}xyz"
        try:
            assert arriving(password) == password
        except ConfigurationError as refusal:
            shown = "".join(traceback.format_exception(refusal))
            advice = shown.partition("percent-encode")[2]
            assert (f" {odd[0]} " if odd.isascii() else "not printable ASCII") in advice
            assert PASSWORD not in shown
        assert arriving(quote(password, safe="")) == password


@pytest.mark.parametrize(
    ("files", "cpus"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "10000 100000\n"}, 1),
        ({"cpu.max": "6400000 100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
    ],
)
def test_a_containers_quota_limits_the_usable_cpus(tmp_path, monkeypatch, files, cpus):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)

    assert usable_cpus(tmp_path) == cpus


def test_a_worker_runs_two_jobs_per_usable_cpu_by_default():
    assert WorkerOptions(worker_id="w").max_parallel_jobs == 2 * usable_cpus()


def test_without_fork_threads_are_the_default_and_fork_is_refused(monkeypatch):
    monkeypatch.delattr(os, "fork")

    assert WorkerOptions(worker_id="w").isolation == "thread"
    with pytest.raises(ConfigurationError, match="Set isolation to 'spawn' or 'thread'"):
        WorkerOptions(worker_id="w", isolation="fork")
