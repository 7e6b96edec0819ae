import functools
import os
import types
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import httpx
import prometheus_client
import pytest

from milvaion_worker import Depends
from milvaion_worker.events import JobFinished
from milvaion_worker.execution.fork_safety.hazards import find_hazards
from milvaion_worker.worker import app_of
from tests.docs.run_page import blocks_of

pytestmark = pytest.mark.parametrize("transport", ["memory"])

[RECIPE] = blocks_of(Path(__file__).parents[2] / "docs/prometheus.md")
ROWS = prometheus_client.Counter("rows", "Rows", ["table"], registry=None)
SECONDS = prometheus_client.Histogram("seconds", "Seconds", registry=None)
FAILURES = prometheus_client.Counter("failures", "Failures", registry=None)

metrics = types.ModuleType("metrics")
metrics.rows, metrics.failures = ROWS, FAILURES


@pytest.mark.parametrize("isolation", ["fork", "spawn"])
def test_the_recipe_counts_what_every_job_did(scheduler, start_worker, waiter, port, get):
    source = RECIPE.replace("9100", str(port)).replace("worker = Worker(", "Worker(")

    def app(worker):
        exec(source, {"worker": worker, "__name__": "recipe"})

    def has_counted():
        with suppress(httpx.ConnectError):
            return 'shop_rows_imported_total{table="orders"} 4.0' in get("/metrics").text

    worker = start_worker(app, max_parallel_jobs=1)
    for _ in range(2):
        scheduler.dispatch("ImportJob", ["a", "b"])

    waiter.until(has_counted, "a scrape to show the rows of all jobs")
    assert "prometheus-client" not in worker.output


def test_multiprocess_mode_is_named_for_the_file_that_each_job_leaves(
    scheduler, start_worker, tmp_path
):
    def app(worker):
        rows = prometheus_client.Counter("rows", "Rows", ["table"])
        worker.add_job("ImportJob", lambda ctx: rows.labels("orders").inc())

    worker = start_worker(app, env={"PROMETHEUS_MULTIPROC_DIR": str(tmp_path)})
    for _ in range(3):
        scheduler.dispatch("ImportJob").wait_until_finished()

    assert "each job's process will leave files in PROMETHEUS_MULTIPROC_DIR" in worker.output
    assert len(list(tmp_path.glob("counter_*.db"))) == 3


def test_in_multiprocess_mode_a_spawned_job_leaves_a_file_without_counting(
    scheduler, start_worker, tmp_path
):
    def app(worker):
        prometheus_client.Counter("requests", "Requests")
        worker.add_job("PingJob", lambda ctx: os.getpid())

    env = {"PROMETHEUS_MULTIPROC_DIR": str(tmp_path)}
    worker = start_worker(app, env=env, isolation="spawn", max_parallel_jobs=1)
    pid = scheduler.dispatch("PingJob").wait_until_finished().result

    assert "will leave files in PROMETHEUS_MULTIPROC_DIR" in worker.output
    assert (tmp_path / f"counter_{pid}.db").exists()


def count():
    metrics.rows.labels("orders").inc()


def through_a_helper(ctx):
    count()


def through_a_dependency(ctx, _: Annotated[None, Depends(count)]):
    pass


@SECONDS.time()
def through_a_decorator(ctx):
    pass


class Importer:
    def __init__(self):
        self._by_table = {"orders": ROWS.labels("orders")}
        self._failures = FAILURES

    def __call__(self, ctx):
        self._count()

    def _count(self):
        self._by_table["orders"].inc()


def count_in(holder):
    holder.rows.labels("orders").inc()


def through_an_object_that_is_passed_on(ctx):
    count_in(metrics)


class Repository:
    def save(self):
        count()

    @functools.cache  # noqa: B019 - the subject of the test
    def load(self):
        count()


def through_a_dependencys_method(ctx, repository: Annotated[object, Depends(Repository)]):
    repository.save()


def through_a_cached_method(ctx):
    Repository().load()


def with_an_argument(counter, ctx):
    counter.inc()


def pushes(ctx):
    count()
    prometheus_client.push_to_gateway("gateway", "import", prometheus_client.REGISTRY)


class Lazy:
    def __getattribute__(self, name):
        pytest.fail("The search ran the app's code.")


django = types.SimpleNamespace(settings=Lazy())


def warnings_for(worker, handler):
    worker.add_job("ImportJob", handler)
    worker.on(JobFinished)(lambda event: metrics.failures.inc())
    return [text for subject, text in find_hazards(app_of(worker)) if subject == "metrics"]


@pytest.mark.parametrize(
    ("handler", "name"),
    [
        (through_a_helper, "rows"),
        (through_a_dependency, "rows"),
        (through_a_decorator, "seconds"),
        (through_an_object_that_is_passed_on, "rows"),
        (through_a_dependencys_method, "rows"),
        (through_a_cached_method, "rows"),
        (Importer(), "rows"),
        (functools.partial(with_an_argument, SECONDS), "seconds"),
        (lambda ctx: django.settings.rows or count(), "rows"),
    ],
)
def test_only_the_metrics_that_jobs_use_are_named(worker, handler, name, transport):
    [warning] = warnings_for(worker, handler)

    assert f"metric(s) {name}. What a job counts will vanish" in warning


@pytest.mark.parametrize(
    ("handler", "isolation"),
    [(lambda ctx: httpx.get(metrics.url), "fork"), (pushes, "fork"), (through_a_helper, "thread")],
)
def test_metrics_that_are_not_lost_raise_no_alarm(make_worker, handler, isolation, transport):
    assert warnings_for(make_worker(isolation=isolation), handler) == []
