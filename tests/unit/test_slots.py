"""Who gets a slot, and with whom, when some job names share theirs."""

import asyncio
import functools
import random

import pytest

from milvaion_worker import ConfigurationError, Worker, WorkerOptions
from milvaion_worker.runtime.attempt.slots import Slots
from milvaion_worker.worker import app_of


async def handler(ctx):
    pass


def app_with(slots, options=(), **jobs):
    worker = Worker(WorkerOptions(worker_id="shop", max_parallel_jobs=slots, **dict(options)))
    for name, own in jobs.items():
        worker.add_job(name, handler, **own)
    return app_of(worker)


def sharing(concurrency, **others):
    return {"concurrency_per_process": concurrency, **others}


def on_a_loop(test):
    async def run(*arguments, **keywords):
        test(*arguments, **keywords)

    return functools.wraps(test)(lambda *args, **kwargs: asyncio.run(run(*args, **kwargs)))


class Scene:
    def __init__(self, app):
        self.app = app
        self.slots = Slots(app.options.max_parallel_jobs, lambda _: None)

    def ask(self, name, count=1, concurrency=None):
        job = self.app[name]
        return [self.slots.request(job, concurrency or job.concurrency) for _ in range(count)]

    def end(self, *requests):
        for request in requests:
            self.slots.leave(request)


def granted(*requests):
    return [request.granted.done() for request in requests]


@on_a_loop
def test_a_shared_slot_takes_no_new_job_while_another_name_has_none():
    scene = Scene(app_with(1, call=sharing(3), plain={}))
    first, second = scene.ask("call", 2)
    (plain,) = scene.ask("plain")

    later = scene.ask("call", 3)
    scene.end(first)
    assert granted(plain, *later) == [False] * 4

    scene.end(second)
    assert granted(plain, *later) == [True, False, False, False]

    (next_plain,) = scene.ask("plain")
    scene.end(plain)
    assert granted(*later, next_plain) == [True, True, True, False]


@on_a_loop
def test_a_name_that_has_a_slot_empties_no_shared_one():
    scene = Scene(app_with(2, call=sharing(3), plain={}))
    scene.ask("call")
    scene.ask("plain", 2)

    assert granted(*scene.ask("call", 3)) == [True, True, False]


@pytest.mark.parametrize(("order", "joins"), [("call,*", True), ("plain,*", False)])
@on_a_loop
def test_a_shared_slot_is_emptied_for_a_preferred_name_and_not_for_a_lesser(order, joins):
    scene = Scene(app_with(1, {"jobs": order}, call=sharing(3), plain={}))
    scene.ask("call")
    scene.ask("plain")

    assert granted(*scene.ask("call")) == [joins]


@on_a_loop
def test_jobs_that_run_again_share_only_with_their_like():
    scene = Scene(app_with(4, call=sharing(10)))

    usual, halves, (alone,) = scene.ask("call", 2), scene.ask("call", 3, 2), scene.ask("call", 1, 1)

    assert alone.shared is None
    assert [request.shared.jobs for request in usual + halves] == [2, 2, 2, 2, 1]
    assert len({request.shared for request in usual + halves}) == 3


@pytest.mark.parametrize("seed", range(50))
@on_a_loop
def test_no_bound_is_passed_and_every_job_gets_its_turn(seed):
    dice = random.Random(seed)
    app = app_with(
        dice.randint(1, 3),
        wide=sharing(4, jobs_per_process=dice.choice([0, 5])),
        narrow=sharing(3, max_parallel_jobs=4),
        plain={},
    )
    scene, requests, started_in = Scene(app), [], {}
    for step in range(400):
        running = [request for request in requests if request.granted.done()]
        shared = [request.shared for request in running if request.shared]
        started_in |= {request: request.shared for request in running if request.shared}
        assert len(running) - len(shared) + len(set(shared)) <= app.options.max_parallel_jobs
        assert all(shared.count(slot) == slot.jobs <= slot.size for slot in shared)
        assert sum(request.kind.job.name == "narrow" for request in running) <= 4
        assert scene.slots.running == len(running) <= app.capacity
        assert bool(running) == bool(requests)
        if step < 150 and dice.random() < 0.6:
            name = dice.choice(list(app.jobs))
            requests += scene.ask(name, 1, min(app[name].concurrency, dice.choice([1, 2, 9, 9])))
        elif requests:
            scene.end(requests.pop(dice.randrange(len(requests))))

    assert scene.slots.is_idle
    wide = [slot for request, slot in started_in.items() if request.kind.job.name == "wide"]
    assert max(map(wide.count, wide), default=0) <= (app["wide"].jobs_per_process or len(wide))


@pytest.mark.parametrize(
    ("options", "jobs", "capacity"),
    [
        ({}, {"plain": {}}, 4),
        ({}, {"call": sharing(100), "plain": {}}, 400),
        ({}, {"call": sharing(100, max_parallel_jobs=150), "mail": sharing(10)}, 170),
        ({"jobs": "plain"}, {"call": sharing(100), "plain": {}}, 4),
        ({"isolation": "thread"}, {"call": sharing(100)}, 4),
    ],
)
def test_the_capacity_is_the_most_jobs_that_fit_in_the_slots(options, jobs, capacity):
    assert app_with(4, options, **jobs).capacity == capacity


@pytest.mark.parametrize(
    ("function", "options", "problem"),
    [
        (lambda ctx: None, sharing(10), "needs an `async def` handler"),
        (handler, sharing(10, jobs_per_process=5), "less than concurrency_per_process"),
        (handler, sharing(0), "concurrency_per_process"),
        (handler, sharing(10_001), "concurrency_per_process"),
    ],
)
def test_sharing_that_cannot_work_is_refused_at_registration(worker, function, options, problem):
    with pytest.raises(ConfigurationError, match=problem):
        worker.add_job("CallJob", function, **options)


@on_a_loop
def test_a_slot_that_was_emptied_for_a_name_goes_to_that_name():
    scene = Scene(app_with(1, call=sharing(2), plain={}))
    first, second, third = scene.ask("call", 3)
    (plain,) = scene.ask("plain")

    scene.end(first, second)

    assert granted(plain, third) == [True, False]


@on_a_loop
def test_a_slot_that_goes_to_a_job_whose_wait_was_just_cancelled_is_passed_on():
    scene = Scene(app_with(1, plain={}))
    first, cancelled, last = scene.ask("plain", 3)

    cancelled.granted.cancel()
    scene.end(first)
    assert granted(last) == [False]

    scene.end(cancelled)
    assert (granted(last), scene.slots.running) == ([True], 1)


@on_a_loop
def test_a_job_whose_wait_was_cancelled_frees_no_slot():
    scene = Scene(app_with(1, plain={}))
    _, waiting, cancelled = scene.ask("plain", 3)

    cancelled.granted.cancel()
    scene.end(cancelled)

    assert (granted(waiting), scene.slots.running) == ([False], 1)
