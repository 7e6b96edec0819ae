"""Carries out a plan on a site, and gathers the evidence."""

import math
import time
from concurrent.futures import ThreadPoolExecutor

from tests.chaos.evidence import Evidence, Incident
from tests.chaos.fleet import WORKERS

_TICK = 0.02
_CHORE_INTERVAL = 0.5
_GIVE_UP_AFTER = 45
"""Seconds in which no job has ended, well over the longest wait. A lost job never ends."""


def run_plan(plan, site):
    return _Run(site).run(plan)


class _Run:
    def __init__(self, site):
        self._site = site
        self._incidents = []
        self._samples = []
        self._chores_due_at = 0
        self._striking = None

    def run(self, plan):
        site = self._site
        site.fleet.start()
        site.broker.wait_until_all_take_jobs(len(WORKERS))
        self._sample()
        self._dispatch_among_faults(plan)
        messages_left = self._wait_until_at_rest()
        self._sample()
        site.fleet.stop()
        site.scheduler.catch_up()
        site.scheduler.read_journal()
        return Evidence(
            cases=list(site.scheduler.cases.values()),
            incidents=self._incidents,
            samples=self._samples,
            messages_left=messages_left,
            processes_left=site.fleet.processes_left,
            bad_exits=site.fleet.bad_exits,
            optional_connections=site.broker.optional_connections,
        )

    def _dispatch_among_faults(self, plan):
        """One fault at a time. The jobs wait for a slow one, so that the next finds work too."""
        with ThreadPoolExecutor(1) as saboteur:
            due_at = 0
            for number, job in enumerate(plan.jobs):
                if number + plan.jobs_between_faults in plan.faults:
                    self._wait_for_fault()
                if fault := plan.faults.get(number):
                    self._striking = saboteur.submit(self._strike, fault)
                # After a hold-up, a second's worth comes at once and fills the slots.
                due_at = max(due_at + 1 / plan.jobs_per_second, time.monotonic() - 1)
                self._do_chores()
                while time.monotonic() < due_at or not self._site.scheduler.try_to_dispatch(job):
                    self._idle()
            self._wait_for_fault()

    def _strike(self, fault):
        began = time.monotonic()
        victims = fault(self._site) or {}
        name = fault.__name__.replace("_", " ")
        self._incidents.append(Incident(name, began, time.monotonic(), **victims))

    def _is_fault_under_way(self):
        return self._striking and not self._striking.done()

    def _wait_for_fault(self):
        while self._is_fault_under_way():
            self._idle()
        if self._striking:
            self._striking.result()

    def _wait_until_at_rest(self):
        """Return how many messages the broker still has."""
        scheduler, broker = self._site.scheduler, self._site.broker
        fewest_open, progressed_at = math.inf, time.monotonic()
        while time.monotonic() < progressed_at + _GIVE_UP_AFTER:
            if (still_open := scheduler.count_open()) < fewest_open:
                fewest_open, progressed_at = still_open, time.monotonic()
            if not still_open and not broker.count_unsettled():
                return 0
            self._idle(_CHORE_INTERVAL)
        return broker.count_unsettled()

    def _idle(self, seconds=_TICK):
        time.sleep(seconds)
        self._do_chores()

    def _do_chores(self):
        if time.monotonic() >= self._chores_due_at:
            self._site.scheduler.cancel_running_jobs()
            if not self._is_fault_under_way():
                self._site.scheduler.cancel_waiting_jobs(listeners=len(WORKERS))
            self._sample()
            self._chores_due_at = time.monotonic() + _CHORE_INTERVAL

    def _sample(self):
        if sample := self._site.fleet.sample():
            self._samples.append(sample)
