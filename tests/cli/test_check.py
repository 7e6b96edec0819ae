import socket

import pytest

from tests.cli.conftest import HEADER
from tests.support import amqp, kafka_server, rabbitmq_server, redis_server
from tests.support.messages import Kind, Status
from tests.support.network import HOST
from tests.support.redis_clusters import MASTER_NAME, RedisCluster, SentinelGroup
from tests.support.scheduler import KEY_PREFIX

APP = "worker.add_job('PingJob', lambda ctx: None)"


@pytest.fixture
def check(cli, scheduler):
    """Returns the exit code, and each line's verdict and text by its subject."""
    cli.write(APP)

    def run(*flags, **variables):
        env = {f"MILVAION_{name.upper()}": value for name, value in variables.items()}
        done = cli("check", "app.py", *flags, env=scheduler.worker_variables() | env)
        assert done.stderr == ""
        for server in (kafka_server, rabbitmq_server, redis_server):
            assert server.PASSWORD not in done.stdout
        assert "hunter2" not in done.stdout
        lines = [line.split(maxsplit=2) for line in done.stdout.splitlines()]
        return done.returncode, {subject: f"{verdict} {text}" for verdict, subject, text in lines}

    return run


@pytest.fixture
def unheard():
    with socket.socket() as reserved:
        reserved.bind((HOST, 0))
        yield reserved.getsockname()[1]


def verdicts(lines):
    return {subject: line.split()[0] for subject, line in lines.items()}


def test_it_passes_without_taking_a_job_or_registering(cli, check, scheduler, start_script):
    worker = start_script("-m", "milvaion_worker", "run", cli.directory / "app.py")
    scheduler.wait_for(Kind.REGISTRATION)
    worker.stop()
    scheduler.dispatch("PingJob")
    registrations = len(scheduler.registrations)

    code, lines = check()

    assert verdicts(lines) == dict.fromkeys(
        ["options", "RabbitMQ", "queues", "waits", "Redis", "claims"], "ok"
    )
    assert code == 0
    scheduler.catch_up()
    assert (len(scheduler.registrations), scheduler.count_queued("PingJob")) == (registrations, 1)


def test_it_creates_no_queue(check):
    for _ in range(2):
        assert check()[1]["queues"].endswith("the worker will create 1 more")


def test_a_wrong_queue_type_and_a_redis_that_refuses_writes_get_their_fixes(check, scheduler):
    scheduler.redis.config_set("min-replicas-to-write", 1)
    try:
        code, lines = check("--queue-type", "quorum")
    finally:
        scheduler.redis.config_set("min-replicas-to-write", 0)

    assert code == 1
    assert "(MILVAION_RABBITMQ_QUEUE_TYPE) to 'classic'" in lines["queues"]
    assert lines["claims"].startswith("fail Redis refuses writes")


@pytest.mark.one_case
@pytest.mark.parametrize("user", rabbitmq_server.LIMITED_USERS)
def test_a_missing_rabbitmq_permission_is_named(check, broker, user):
    code, lines = check(rabbitmq_url=broker.url(user=user))

    assert (code, verdicts(lines)["queues"]) == (1, "fail")
    assert f"'{rabbitmq_server.LIMITED_USERS[user][1]}" in lines["queues"]


@pytest.mark.one_case
@pytest.mark.parametrize(
    ("shared", "own", "queue_type", "expected"),
    [
        ("quorum", "quorum", "classic", "ok 6 exist and are quorum, the vhost's default type"),
        ("quorum", "quorum", "quorum", "ok 6 exist and are quorum"),
        ("classic", "classic", "classic", "Set the vhost's default queue type to classic"),
        ("quorum", "classic", "quorum", "Delete that queue once it is empty"),
    ],
)
def test_queue_types_are_told_as_they_are_where_quorum_is_the_default(
    check, scheduler, broker, shared, own, queue_type, expected
):
    vhost = rabbitmq_server.QUORUM_BY_DEFAULT
    queues = {name: {"x-queue-type": shared} for name in amqp.SCHEDULER_QUEUES}
    job_queue = amqp.job_queue(f"{scheduler.worker_id}.ping.*")
    queues[job_queue] = {"x-queue-type": own, **amqp.JOB_QUEUE_ARGUMENTS}
    with broker.server.connect(vhost) as connection:
        channel = connection.channel()
        for name, arguments in queues.items():
            channel.queue_delete(name)
            channel.queue_declare(name, durable=True, arguments=arguments)

    _, lines = check("--queue-type", queue_type, rabbitmq_url=broker.server.url(vhost))

    assert expected in lines["queues"]
    assert "Set queue_type" not in lines["queues"]


@pytest.mark.one_case
@pytest.mark.parametrize("command", ["time", "script|load", "pexpire", "zremrangebyscore", "del"])
def test_a_missing_redis_permission_fails_it_and_leaves_no_key(check, scheduler, command):
    code, lines = check(redis_url=scheduler.redis_server.url_without(command))

    assert (code, verdicts(lines)["claims"]) == (1, "fail")
    assert command.upper().replace("|", " ") in lines["claims"]
    assert scheduler.redis.keys() == []


@pytest.mark.one_case
@pytest.mark.parametrize("missing", [None, "zrank", "zscore", "publish"])
def test_it_tries_what_limits_need_of_redis_and_leaves_no_key(cli, check, scheduler, missing):
    cli.write("worker.add_job('PingJob', lambda ctx: None, rate_limit='5/s')")

    code, lines = check(redis_url=scheduler.redis_server.url_without(missing or "flushall"))

    assert (code, verdicts(lines)["counting"]) == ((1, "fail") if missing else (0, "ok"))
    assert (missing or "").upper() in lines["counting"]
    assert scheduler.redis.keys() == []


def test_a_live_fleet_finds_redis_as_it_left_it(check, scheduler):
    fleet = f"{KEY_PREFIX}python:{scheduler.worker_id}:fleet"
    now_ms = scheduler.redis.time()[0] * 1000
    scheduler.redis.zadd(fleet, {"instance": 2**50, "lapsed": now_ms - 1000})
    scheduler.redis.expire(fleet, 600)

    assert check()[0] == 0

    assert scheduler.redis.keys() == [fleet.encode()]
    assert scheduler.redis.zrange(fleet, 0, -1) == [b"lapsed", b"instance"]
    assert 0 < scheduler.redis.ttl(fleet) <= 600


@pytest.mark.one_case
@pytest.mark.parametrize("flag", ["--coordination", "--no-coordination"])
def test_a_sentinel_fails_it_and_the_worker_warns_but_runs_jobs(
    cli, check, scheduler, sandbox, start_script, flag
):
    sentinel = redis_server.Sentinel(sandbox)
    sentinel.start()

    code, lines = check(flag, redis_url=sentinel.url())
    worker = start_script(
        *("-m", "milvaion_worker", "run", cli.directory / "app.py", flag),
        env={"MILVAION_REDIS_URL": sentinel.url()},
    )
    assert scheduler.dispatch("PingJob").wait_until_finished().status is Status.COMPLETED
    worker.stop()
    sentinel.stop()

    assert (code, verdicts(lines)["Redis"]) == (1, "fail")
    for said in (lines["Redis"], worker.output):
        assert said.count("a Sentinel, through which no cancel can arrive") == 1
        assert "redis+sentinel://:password@host:26379,host:26379/master" in said
    assert "Connected to Redis" not in worker.output


def test_it_names_the_master_behind_sentinel_or_those_that_it_could_have_meant(check, sandbox):
    group = SentinelGroup(sandbox, replicas=1)
    group.start()
    code, lines = check(redis_url=group.url())
    _, misnamed = check(redis_url=group.url(name="other"))
    group.stop()

    assert (code, verdicts(lines)["claims"]) == (0, "ok")
    assert lines["Redis"].endswith(f"{HOST}:{group.nodes[0].port} as master, with 1 replica(s)")
    assert misnamed["Redis"].startswith("fail The Sentinel at")
    assert f"It watches '{MASTER_NAME}'" in misnamed["Redis"]


def test_it_recognises_a_redis_cluster_and_leaves_no_key_there(check, scheduler, sandbox):
    prefix = f"{KEY_PREFIX}python:{{{scheduler.worker_id}}}:"
    cluster = RedisCluster(sandbox)
    cluster.start()
    master = cluster.master_of(prefix)
    code, lines = check(redis_url=next(n for n in cluster.nodes if n is not master).url())
    keys = cluster.client().keys()
    cluster.stop()

    assert (code, keys) == (0, [])
    assert f"a Redis Cluster, in which {HOST}:{master.port} holds" in lines["Redis"]
    assert lines["claims"] == f"ok Redis takes writes under {prefix}"


def test_a_query_that_redis_py_does_not_take_is_no_internal_error(check, scheduler):
    _, lines = check(redis_url=f"{scheduler.redis_server.url()}?password=a&hunter2=b")

    assert "the URL's query" in lines["Redis"]


def test_each_refused_login_is_named(check, scheduler):
    code, lines = check(
        rabbitmq_url=scheduler.broker.url(password="hunter2"),
        redis_url=scheduler.redis_server.url(password="hunter2"),
    )

    assert code == 1
    assert lines["RabbitMQ"].startswith("fail RabbitMQ refused the login")
    assert lines["Redis"].startswith("fail Redis refused the login")


def test_a_server_that_is_silent_or_away_is_named(check, scheduler, unheard):
    with socket.create_server((HOST, 0)) as silent:
        _, lines = check(
            "--startup-timeout=0.5",
            rabbitmq_url=scheduler.broker.url(port=silent.getsockname()[1]),
            redis_url=scheduler.redis_server.url(port=unheard),
        )

    assert "did not answer in time. Start RabbitMQ" in lines["RabbitMQ"]
    assert lines["Redis"].startswith(f"fail No connection to redis://{HOST}:{unheard}")


def test_each_rabbitmq_host_gets_a_line_and_one_that_works_is_enough(cli, scheduler, unheard):
    broker = scheduler.broker
    urls = [broker.url(port=unheard), broker.url(password="hunter2"), broker.url()]
    cli.write(APP)

    env = scheduler.worker_variables() | {"MILVAION_RABBITMQ_URL": ", ".join(urls)}
    done = cli("check", "app.py", env=env)

    assert done.stderr == ""
    away, refusing, working, queues = done.stdout.splitlines()[1:5]
    assert away.startswith(f"warn  RabbitMQ  No connection to amqp://{HOST}:{unheard}")
    assert refusing.startswith(f"warn  RabbitMQ  At amqp://{HOST}:{broker.server.port}")
    assert working.startswith("ok    RabbitMQ  Logged in")
    assert queues.startswith("ok    queues")
    assert (done.returncode, "hunter2" in done.stdout) == (0, False)


def test_a_bug_is_shown_with_its_traceback_and_not_as_an_outage(cli, scheduler):
    cli.write(f"""
        {APP}
        from milvaion_worker.transports.rabbitmq.topology import Topology
        Topology.__init__ = lambda *_: {{}}["planted"]
    """)

    done = cli("check", "app.py", env=scheduler.worker_variables())

    assert done.returncode == 1
    assert "an internal error (KeyError" in done.stdout
    assert "KeyError: 'planted'" in done.stdout
    assert "No connection" not in done.stdout


def test_a_wrong_option_is_the_only_line(check):
    code, lines = check(jobs="PongJob")

    assert (code, verdicts(lines)) == (1, {"options": "fail"})
    assert "Did you mean 'PingJob'?" in lines["options"]


def test_warnings_do_not_fail_it(check):
    code, lines = check(redis_url="false", stop_after="60")

    assert code == 0
    assert lines["options"].endswith("Did you mean 'MILVAION_STOP_AFTER_SECONDS'?")
    assert lines["Redis"].startswith("warn It is off")


def test_it_warns_of_each_variable_that_the_code_overrides(cli, scheduler):
    overrides = (
        "max_parallel_jobs=2, api_password='hunter2', kill_grace=timedelta(minutes=1), "
        "jobs=['PingJob'], restart_file=Path('restart'), max_crashes=5, version='2'"
    )
    cli.write(
        f"""
        from datetime import timedelta
        from pathlib import Path
        worker = Worker(WorkerOptions.from_env({overrides}))
        {APP}
        """,
        header="from milvaion_worker import *",
    )
    variables = scheduler.worker_variables() | {
        "MILVAION_MAX_PARALLEL_JOBS": "8",
        "MILVAION_API_PASSWORD": "hunter3",
        "MILVAION_MAX_CRASHES": "many",
        # These agree with the code, or give way to a flag.
        "MILVAION_KILL_GRACE_SECONDS": '"60"\r',
        "MILVAION_JOBS": "PingJob",
        "MILVAION_RESTART_FILE": "restart",
        "MILVAION_VERSION": "3",
    }

    done = cli("check", "app.py", "--version", "4", env=variables)

    warned = [line.split()[2] for line in done.stdout.splitlines() if "has no effect" in line]
    assert warned == ["MILVAION_MAX_PARALLEL_JOBS", "MILVAION_MAX_CRASHES", "MILVAION_API_PASSWORD"]
    assert "on the worker: the app's code uses 2 for max_parallel_jobs" in done.stdout
    assert (done.returncode, "hunter" in done.stdout) == (0, False)


def test_without_the_kafka_extra_it_fails_but_try_works(cli):
    cli.write(APP, header=f"import sys; sys.modules['confluent_kafka'] = None\n{HEADER}")
    variables = {"MILVAION_TRANSPORT": "kafka", "MILVAION_WORKER_ID": "shop"}

    checked = cli("check", "app.py", env=variables)

    assert (checked.returncode, "needs the kafka extra" in checked.stdout) == (1, True)
    assert cli("try", "app.py", "PingJob", env=variables).returncode == 0


def test_a_hazard_from_a_warm_up_is_a_warning(cli, check):
    cli.write(f"""
        import threading
        {APP}
        pump = threading.Thread(target=threading.Event().wait, name="pump", daemon=True)
        worker.warm_up(pump.start)
    """)

    code, lines = check()

    assert (code, verdicts(lines)["threads"]) == (0, "warn")
    assert "will not exist in jobs: pump." in lines["threads"]


def test_a_hazard_with_which_no_job_could_run_fails_it(cli, check):
    cli.write(f"from gevent import monkey; monkey.patch_all(ssl=False)\n{APP}")

    code, lines = check()

    assert (code, verdicts(lines)["RabbitMQ"]) == (1, "ok")
    assert lines["gevent"].startswith("fail gevent has patched the socket module")


def test_it_spawns_a_process_if_a_job_needs_one(cli, check):
    code, lines = check("--isolation", "spawn")
    assert (code, lines["spawn"].partition(",")[0]) == (0, "ok A new process imported the app")

    cli.write(f"import os\n{APP}\nworker.warm_up(lambda: os._exit(3))")
    code, lines = check("--isolation", "spawn")
    assert code == 1
    assert lines["spawn"].startswith("fail No job can be spawned: a new process exited with code 3")


def test_a_spawned_warm_up_that_works_only_once_fails_it_as_it_does_run(cli, scheduler):
    cli.write(f"{APP}\nworker.warm_up(lambda: open('lock', 'x').close())")
    flags = ["--isolation", "spawn", "--max-parallel-jobs", "2"]

    done = cli("check", "app.py", *flags, env=scheduler.worker_variables())

    assert done.returncode == 1
    assert "fail  spawn" in done.stdout
    assert "FileExistsError" in done.stdout


def test_a_warm_up_that_raises_fails_it(cli, scheduler):
    cli.write(f"{APP}\nworker.warm_up(lambda: open('model.bin'))")

    done = cli("check", "app.py", env=scheduler.worker_variables())

    assert done.returncode == 1
    assert done.stdout.startswith("fail  options   The app raised an exception.")
    assert "model.bin" in done.stdout


@pytest.mark.parametrize("transport", ["kafka"])
class TestOnKafka:
    def test_it_finds_the_topics_or_names_them(self, check):
        assert check()[1]["topics"].startswith("ok All exist")

        code, lines = check(worker_id="other", kafka_auto_create_topics="false")

        assert code == 1
        assert "milvaion.jobs.other.retry. Create them" in lines["topics"]

    def test_a_broker_that_is_away_is_named(self, check, unheard):
        _, lines = check(kafka_bootstrap_servers=f"{HOST}:{unheard}")

        assert "Connection refused" in lines["Kafka"]

    @pytest.mark.real_kafka
    def test_it_asks_whether_topics_could_be_created(self, check, broker):
        assert check(kafka_topic_prefix="unmade.")[1]["topics"].startswith("warn None")
        _, lines = check(worker_id="other", kafka_replication_factor="3")

        assert lines["topics"].startswith("fail Kafka would not create")
        assert not [name for name in broker.admin.list_topics().topics if "unmade" in name]

    @pytest.mark.real_kafka
    def test_a_refused_login_is_named(self, check, broker):
        _, lines = check(
            kafka_bootstrap_servers=f"{HOST}:{broker.server.ports['SASL']}",
            kafka_sasl_mechanism="plain",
            kafka_sasl_username=kafka_server.USER,
            kafka_sasl_password="hunter2",
        )

        assert lines["Kafka"].startswith("fail Kafka refused the login")
