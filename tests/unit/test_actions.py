"""An attempt's actions follow one another in one task, and only the latest one's result counts."""

import asyncio
import gc
import weakref

import pytest

from milvaion_worker.runtime.attempt.actions import Actions
from milvaion_worker.runtime.attempt.machine import Signal


class Scene:
    """Each result calls the next of `reactions`."""

    def __init__(self, *reactions):
        self.actions = Actions()
        self.started = {}
        self.results = []
        self._reactions = list(reactions)

    def begin(self, name, waits_for=None):
        async def action():
            self.started[name] = asyncio.current_task()
            if waits_for:
                await waits_for
            return name

        self.actions.begin(action, self._on_result, self.results.append)

    def _on_result(self, result):
        self.results.append(result)
        if self._reactions:
            self._reactions.pop(0)(self)


async def settled():
    while others := asyncio.all_tasks() - {asyncio.current_task()}:
        await asyncio.wait(others)


def play(*reactions):
    async def main():
        scene = Scene(*reactions)
        scene.begin("first")
        await settled()
        return scene

    return asyncio.run(main())


def test_an_action_that_follows_from_a_result_runs_in_the_same_task():
    scene = play(lambda scene: scene.begin("second"), lambda scene: scene.begin("third"))

    assert scene.results == ["first", "second", "third"]
    assert len(set(scene.started.values())) == 1


def test_an_action_that_is_cancelled_before_it_starts_leaves_the_next_one_unharmed():
    def change_of_mind(scene):
        scene.begin("withdrawn")
        assert scene.actions.cancel() is scene.started["first"]
        scene.begin("last", waits_for=asyncio.sleep(0))

    scene = play(change_of_mind)

    assert scene.results == list(scene.started) == ["first", "last"]


def test_an_action_that_has_given_its_result_is_not_under_way():
    under_way = []

    play(lambda scene: under_way.append(scene.actions.cancel()))

    assert under_way == [None]


def test_the_result_of_an_action_that_was_replaced_is_dropped():
    async def main():
        scene, gate = Scene(), asyncio.Future()
        scene.begin("slow", waits_for=gate)
        await asyncio.sleep(0)
        scene.begin("newer")
        gate.set_result(None)
        await settled()
        return scene

    scene = asyncio.run(main())

    assert (list(scene.started), scene.results) == (["slow", "newer"], ["newer"])


@pytest.mark.parametrize("error", [None, KeyError("planted")])
def test_an_action_without_a_result_has_finished_or_has_raised(error):
    results, errors = [], []

    async def action():
        if error:
            raise error

    async def main():
        Actions().begin(action, results.append, errors.append)
        await settled()

    asyncio.run(main())

    assert (results, errors) == (([], [error]) if error else ([Signal.FINISHED], []))


def test_a_cancelled_action_keeps_nothing_alive_until_a_garbage_collection():
    async def main():
        scene = Scene()
        scene.begin("waiting", waits_for=asyncio.Future())
        await asyncio.sleep(0)
        scene.started.clear()
        scene.actions.cancel()
        await settled()
        return weakref.ref(scene)

    gc.disable()
    try:
        assert asyncio.run(main())() is None
    finally:
        gc.enable()
