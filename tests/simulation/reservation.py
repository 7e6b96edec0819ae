"""A job's process, which does what the scenario says. It freezes and dies with its instance."""

from milvaion_worker.jobs.running.checkpoints import HANDED_OVER
from milvaion_worker.jobs.running.job_log import HANDLER_CALLED, CheckpointSaved, Note
from milvaion_worker.protocol.outcomes import Completed, Deferred, Failed, Interrupted
from tests.simulation.scenario import Ending

TIME_TO_KILL = 0.005
_RESTART_AFTER_CRASH = 1.0
_FIRST_SAVE_AFTER, _SAVE_INTERVAL = 0.005, 0.35
_OUTCOMES = {
    Ending.SUCCEEDS: Completed(None),
    Ending.FAILS: Failed("It failed."),
    Ending.FAILS_FOR_GOOD: Failed("It failed.", permanent=True),
    Ending.DEFERS: Deferred(2.5),
}


class Reservation:
    def __init__(self, instance):
        self._instance = instance
        self._world = instance.world
        self._loop = instance.loop
        self._ended = self._loop.create_future()
        self._drain = None
        self._handovers = 0
        self._is_handing_over = False
        self.ready = self._loop.create_future()
        self.ready.set_result(None)

    async def run(self, request, sink, stop):
        instance, world, loop = self._instance, self._world, self._loop
        work = world.scheduler.works[request.body]
        run = work.occurrence.begin_run()
        loop.call_later(run.called_after, self._call_handler, work, sink)
        if run.ending is Ending.KILLS_ITS_WORKER:
            loop.call_later(run.called_after + run.seconds, self._crash)
        elif run.ending is not Ending.HANGS:
            loop.call_later(run.called_after + run.seconds, self._end, _OUTCOMES[run.ending])
        stop.add_done_callback(lambda _: loop.call_later(run.stops_after, self._end, Interrupted()))
        world.note("{} starts {}", instance.name, work)
        world.judge.on_start(instance, work)
        instance.running.append(work)
        world.limit_judge.on_start(instance, work)
        saver = world.checkpoint_judge.on_start(instance, work, request.checkpoint)
        if world.scenario.has_checkpoints:
            loop.call_later(run.called_after + _FIRST_SAVE_AFTER, self._save, saver, sink)
        outcome = saver.outcome = await self._ended
        instance.running.remove(work)
        world.note("{} ends {}: {}", instance.name, work, outcome.name)
        world.limit_judge.on_run_ended(instance, work, outcome)
        return outcome

    def announce_drain(self, drain):
        self._drain = drain
        if self._is_handing_over and (drain.handover >= self._handovers or not drain.can_store):
            self._is_handing_over = False
            if drain.can_store:
                self._end(HANDED_OVER)

    def kill(self, because):
        self._world.note("{} kills a job, since {}", self._instance.name, because)
        self._loop.call_later(TIME_TO_KILL, self._end, Interrupted(because))

    def still_running(self):
        return None

    def close(self):
        pass

    def _call_handler(self, work, sink):
        if not self._ended.done():
            self._world.limit_judge.on_handler_called(self._instance, work)
            sink(Note(HANDLER_CALLED, ""))

    def _save(self, saver, sink):
        """Follows `JobCheckpoint.save`, but for its throttle."""
        if self._ended.done():
            return
        self._loop.call_later(_SAVE_INTERVAL, self._save, saver, sink)
        if not self._is_handing_over:
            self._is_handing_over = bool(self._drain and self._drain.can_store)
            self._handovers += self._is_handing_over
            text = self._world.checkpoint_judge.save(saver)
            sink(CheckpointSaved(text, self._handovers * self._is_handing_over))

    def _end(self, outcome):
        if not self._ended.done():
            self._ended.set_result(outcome)

    def _crash(self):
        if not self._ended.done():
            self._instance.host.kill(_RESTART_AFTER_CRASH)
