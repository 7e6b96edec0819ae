"""How many jobs run at once. The scheduler can overshoot, so the worker has to count."""

import itertools

from tests.support.jobs import succeed
from tests.support.messages import Status


class Tally:
    """Lets jobs record, in one file, when they begin and end."""

    def __init__(self, path, gate):
        self._path = path
        self._gate = gate
        path.touch()

    def handler(self):
        def counted(ctx):
            self._write("+")
            self._gate.wait()
            self._write("-")

        return counted

    def peak(self):
        steps = (1 if mark == "+" else -1 for mark in self._path.read_text())
        return max(itertools.accumulate(steps), default=0)

    def _write(self, mark):
        with self._path.open("a") as file:
            file.write(mark)


def test_the_limit_holds_over_any_number_of_job_names(scheduler, start_worker, gate, tmp_path):
    tally = Tally(tmp_path / "tally", gate)
    names = [f"Export{number}Job" for number in range(8)]

    def app(worker):
        for name in names:
            worker.add_job(name, tally.handler())

    start_worker(app, max_parallel_jobs=3, heartbeat_interval=0.2)

    occurrences = [scheduler.dispatch(name) for name in names * 3]
    scheduler.wait_until(lambda: tally.peak() >= 3, "three jobs to run")
    scheduler.wait_for_heartbeat(lambda beat: beat["currentJobs"] >= 3)
    gate.open()

    assert {each.wait_until_finished().status for each in occurrences} == {Status.COMPLETED}
    assert tally.peak() == 3
    assert max(beat["currentJobs"] for beat in scheduler.heartbeats) == 3


def test_a_job_at_its_own_limit_leaves_the_slots_to_others(scheduler, start_worker, gate, tmp_path):
    tally = Tally(tmp_path / "tally", gate)

    def app(worker):
        worker.add_job("ExportJob", tally.handler(), max_parallel_jobs=2)
        worker.add_job("MailJob", succeed)

    start_worker(app, max_parallel_jobs=4)

    exports = [scheduler.dispatch("ExportJob") for _ in range(10)]
    scheduler.wait_until(lambda: tally.peak() >= 2, "two exports to run")
    assert scheduler.dispatch("MailJob").wait_until_finished().status is Status.COMPLETED
    gate.open()

    assert {export.wait_until_finished().status for export in exports} == {Status.COMPLETED}
    assert tally.peak() == 2
