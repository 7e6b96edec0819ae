import json

import pytest

PING = "worker.add_job('PingJob', lambda ctx: 'pong')\n"
SECOND = "other = Worker(WorkerOptions.from_env())\n"


@pytest.mark.parametrize(
    ("source", "app", "message"),
    [
        (PING, "ap.py", "There is no file 'ap.py'. Did you mean 'app.py'?"),
        (PING, "shop.jobs", "There is no module 'shop.jobs'"),
        (PING, "app:wroker", "no Worker named 'wroker'. Did you mean 'worker'?"),
        ("del worker", "app.py", "app.py has no Worker"),
        (SECOND, "app", "Name one of them: app:worker, app:other."),
        ("", "app.py", "app.py has no jobs"),
        ("worker.add_job('A', print, max_retry=1)", "app.py", "Did you mean 'max_retries'?"),
        ("worker.run()", "app.py", "app.py calls run() when it is imported"),
        ("raise SystemExit(0)", "app.py", "app.py called sys.exit(0) when it was imported"),
        ("raise SystemExit('Set TOKEN')", "app", "Set TOKEN"),
    ],
)
def test_a_mistake_gets_one_line_and_no_traceback(cli, source, app, message):
    cli.write(source)

    done = cli("jobs", app)

    assert done.returncode == 2
    [line] = done.stderr.splitlines()
    assert message in line


@pytest.mark.parametrize(
    ("source", "app", "error"),
    [("import absent", "app", "No module named 'absent'"), ("def f(:", "app.py", "SyntaxError")],
)
def test_a_crash_in_the_app_shows_only_its_own_frames(cli, source, app, error):
    path = cli.write(source)

    done = cli("jobs", app)

    assert done.returncode == 2
    assert error in done.stderr
    [frame] = [line for line in done.stderr.splitlines() if "File " in line]
    assert f'"{path}", line 3' in frame


@pytest.mark.parametrize("name", ["app.py", "my-app.v2.py", "click.py"])
def test_a_path_behaves_as_a_script(cli, name):
    cli.write("FACTOR = 3", "src/sibling.py", header="")
    cli.write(
        """\
        from __future__ import annotations
        import dataclasses, multiprocessing, pickle, sys
        import sibling
        from milvaion_worker import *
        worker = alias = Worker(WorkerOptions.from_env())

        @dataclasses.dataclass
        class Number:
            value: int

        def multiply(number):
            return Number(number.value * sibling.FACTOR)

        @worker.job("MultiplyJob", max_retries=0)
        def job(ctx, number: Number):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                product = pool.apply(multiply, [pickle.loads(pickle.dumps(number))])
            return [product.value, sys.argv[1:]]

        if __name__ == "__main__":
            sys.exit("The guard was open.")
        """,
        f"src/{name}",
        header="",
    )

    done = cli("try", f"src/{name}", "MultiplyJob", '{"value": 2}', "--json")

    assert json.loads(done.stdout)["result"] == [6, []], done.stderr


def test_a_sibling_that_imports_the_app_registers_on_the_same_worker(cli):
    cli.write(SECOND + "import more_jobs")
    cli.write(PING, "more_jobs.py", header="from app import worker\n")

    assert cli("jobs", "app.py:worker").stdout.startswith("PingJob\n")


def test_jobs_lists_options_and_data_fields_without_warming_up(cli):
    cli.write(
        """
        import dataclasses, math, typing, uuid
        worker.warm_up(lambda: 1 / 0)

        class Line(typing.TypedDict):
            sku: str

        @dataclasses.dataclass
        class Order:
            lines: list[Line]
            speed: typing.Literal["fast", "slow"] = "slow"
            key: uuid.UUID = dataclasses.field(default_factory=uuid.uuid4)

        @worker.job("ShipJob", max_retries=math.inf, execution_timeout=0, max_parallel_jobs=1)
        def ship(ctx, order: Order): ...

        worker.add_job("PingJob", lambda ctx: None, max_retries=1, backoff=2)
        """
    )

    assert cli("jobs", "app").stdout.splitlines() == [
        "ShipJob",
        "  timeout  none",
        "  retries  unlimited, after 5 s, 10 s, 20 s, ...",
        "  options  max_parallel_jobs=1",
        "  data     lines: array of object, required",
        "           lines[].sku: string, required",
        '           speed: "fast" | "slow" = "slow"',
        "           key: uuid",
        "PingJob",
        "  timeout  3600 s",
        "  retries  1, after 2 s",
        "  data     none",
    ]
