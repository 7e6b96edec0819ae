import json

import pytest

from milvaion_worker.protocol.limits import DATA_BYTES
from tests.support.rest import LATE


def test_it_shows_logs_retries_and_the_result_and_skips_the_waits(cli):
    cli.write(
        """
        import logging

        @worker.job("FlakyJob", backoff=3000)
        def flaky(ctx, data):
            logging.getLogger("shop").warning("attempt %d", ctx.retry_count, extra={"n": 1})
            if not ctx.retry_count:
                raise OSError("busy")
            return data
        """
    )

    done = cli("try", "app.py", "flakyjob", "--data-file", "-", input='\ufeff{"a": 1}\r\n')

    assert (done.returncode, done.stderr) == (0, "")
    events = [line.split()[1:] for line in done.stdout.splitlines() if line[:7].strip()]
    assert [" ".join(words) for words in events if words[0] != "Completed"] == [
        "Running",
        'warning attempt 0 {"n": 1}',
        "error OSError: busy",
        "Retrying in 3000 s (wait skipped)",
        "Running retry 1",
        'warning attempt 1 {"n": 1}',
        'result {"a": 1}',
    ]


def test_a_decimal_gets_the_digits_that_were_typed(cli):
    cli.write(
        """
        from decimal import Decimal

        @worker.job("PayJob")
        def pay(ctx, sums: list[Decimal]):
            return sums
        """
    )

    done = cli("try", "app.py", "PayJob", "[99999999999999.99, 19.90]", "--json")

    assert json.loads(done.stdout)["result"] == ["99999999999999.99", "19.90"]


@pytest.mark.parametrize("flags", [[], ["--in-process"]])
def test_nothing_that_the_app_prints_corrupts_the_json(cli, flags):
    cli.write(
        """
        import atexit, os
        print("noise on import")
        atexit.register(print, "noise on exit")

        @worker.job("NoisyJob")
        def noisy(ctx):
            print("noise from print")
            os.system("echo noise from a child")
            ctx.log("hello")
            raise PermanentJobError("No.")
        """
    )

    done = cli("try", "app.py", "NoisyJob", "--json", *flags)

    report = json.loads(done.stdout)
    assert (done.returncode, report["status"], report["attempts"]) == (1, "Failed", 1)
    assert report["error"].startswith("PermanentJobError: No.")
    assert report["logs"][0]["message"] == "hello"
    assert done.stderr.count("\nnoise") + done.stderr.startswith("noise") == 4


@pytest.mark.parametrize(
    ("retries", "error", "status"),
    [
        ("float('inf')", "OSError()", "Cancelled"),
        (0, "Defer(60)", "Cancelled"),
        (25, "OSError()", "Failed"),
    ],
)
def test_only_a_job_that_would_never_end_is_cut_short(cli, retries, error, status):
    cli.write(f"@worker.job('LoopJob', max_retries={retries})\ndef loop(ctx): raise {error}")

    done = cli("try", "app.py", "LoopJob", "--json")

    assert (done.returncode, json.loads(done.stdout)["status"]) == (1, status)
    assert ("Use --wait" in done.stderr) == (status == "Cancelled")


def test_a_job_that_a_warm_up_adds_is_found_and_offered_for_a_misspelt_name(cli):
    cli.write(
        """
        worker.add_job("EarlyJob", lambda ctx: None)
        worker.warm_up(lambda: worker.add_job("PingJob", lambda ctx: None))
        """
    )

    done = cli("try", "app.py", "PnigJob")

    assert cli("try", "app.py", "PingJob").returncode == 0
    assert done.returncode == 2
    assert done.stderr == "Error: The worker has no job 'PnigJob'. Did you mean 'PingJob'?\n"


def test_data_at_the_size_limit_reaches_the_job(cli):
    cli.write("worker.add_job('SizeJob', lambda ctx: len(ctx.data))")
    text = "é" * (DATA_BYTES // 2 - 1)

    done = cli("try", "app.py", "SizeJob", "-", "--json", input=f'"{text}"')

    assert json.loads(done.stdout)["result"] == len(text)


def test_a_failing_listener_is_reported_and_any_text_survives_a_narrow_encoding(cli):
    cli.write(
        """
        from milvaion_worker.events import JobStarted
        worker.on(JobStarted)(lambda event: 1 / 0)
        worker.add_job("CityJob", lambda ctx: "İzmir")
        """
    )

    done = cli("try", "app.py", "CityJob", env={"PYTHONIOENCODING": "latin-1"})

    assert done.returncode == 0
    assert r"\u0130zmir" in done.stdout
    assert "ZeroDivisionError" in done.stderr


FOLLOW_UPS = """
    @worker.job("OrderJob")
    def order(ctx, problem: str):
        ctx.client.dispatch(JobRef("PackJob", worker_id="shop"), problem, delay=3000)
        ctx.client.dispatch(JobRef("MailJob", worker_id="mailer"))
        return "ordered"

    @worker.job("PackJob")
    async def pack(ctx, problem: str):
        await ctx.async_client.dispatch(ship, problem)

    @worker.job("ShipJob", max_retries=0)
    def ship(ctx, problem: str):
        if problem:
            raise OSError(problem)
        return "shipped"
"""


@pytest.mark.parametrize("version", [LATE])
def test_follow_ups_are_shown_to_their_end_and_none_leaves_the_machine(cli, api):
    cli.write(FOLLOW_UPS)

    done = cli("try", "app.py", "OrderJob", '""', env={"MILVAION_API_URL": api.url})

    assert (done.returncode, done.stderr, api.calls) == (0, "", [])
    shown = [" ".join(line.split()[1:]) for line in done.stdout.splitlines()]
    assert {"PackJob Running", "OrderJob result ordered", "ShipJob result shipped"} <= set(shown)
    assert "MailJob Skipped MailJob is for the worker 'mailer'" in "\n".join(shown)
    assert "HTTP Request" not in done.stdout


@pytest.mark.parametrize("flags", [[], ["--in-process"]])
def test_a_failed_follow_up_fails_the_command_and_is_in_the_json(cli, flags):
    cli.write(FOLLOW_UPS)

    done = cli("try", "app.py", "OrderJob", '"no van"', "--json", *flags)

    report = json.loads(done.stdout)
    assert (done.returncode, report["status"]) == (1, "Completed")
    assert sorted((run["job"], run["status"], run["attempts"]) for run in report["follow_ups"]) == [
        ("MailJob", "Skipped", 0),
        ("PackJob", "Completed", 1),
        ("ShipJob", "Failed", 1),
    ]


@pytest.mark.parametrize(
    ("width", "depth", "is_endless"), [(1, 10**9, True), (3, 10**9, True), (50, 1, False)]
)
def test_an_endless_chain_is_cut_short_and_a_wide_fan_out_is_not(cli, width, depth, is_endless):
    cli.write(f"""
        from milvaion_worker.cli.local import single_run
        single_run.MOST_LATE_ROUNDS = 30

        @worker.job("SplitJob")
        def split(ctx, depth: int):
            for _ in range({width} if depth else 0):
                ctx.client.dispatch(split, depth - 1)
    """)

    done = cli("try", "app.py", "SplitJob", str(depth), "--json", "--in-process")

    assert (done.returncode, "Use --wait" in done.stderr) == (is_endless, is_endless)
    assert is_endless or len(json.loads(done.stdout)["follow_ups"]) == width


def test_ctrl_c_cancels_the_follow_ups_too(cli):
    cli.write("""
        import os, signal, time
        command = os.getpid()

        @worker.job("OrderJob")
        def order(ctx):
            ctx.client.dispatch("HangJob", delay=3000)
            ctx.client.dispatch("HangJob")

        @worker.job("HangJob")
        def hang(ctx):
            os.kill(command, signal.SIGINT)
            time.sleep(3000)
    """)

    done = cli("try", "app.py", "OrderJob", "--wait", "--json")

    statuses = [run["status"] for run in json.loads(done.stdout)["follow_ups"]]
    assert (done.returncode, statuses) == (1, ["Cancelled", "Cancelled"])


def test_a_job_may_defer_for_as_long_as_the_run_that_it_waits_for_is_at_work(cli):
    cli.write("""
        import pathlib, time
        from milvaion_worker.cli.local import single_run
        single_run.MOST_ENDLESS_WAITS = 3
        looks = pathlib.Path("looks")

        @worker.job("SlowJob")
        def slow(ctx):
            while not looks.exists() or looks.stat().st_size < 5:
                time.sleep(0.01)

        @worker.job("CollectJob")
        def collect(ctx, run_id: str):
            with looks.open("a") as file:
                file.write(".")
            if ctx.client.get_run(run_id).status() is not Status.COMPLETED:
                raise Defer(3600)

        @worker.job("StartJob")
        def start(ctx):
            ctx.client.dispatch(collect, ctx.client.dispatch(slow).id)
    """)

    done = cli("try", "app.py", "StartJob")

    assert done.returncode == 0, done.stdout + done.stderr
