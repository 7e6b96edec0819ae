"""Puts a run and its findings into words."""

import collections
import statistics

from tests.chaos.evidence import Case
from tests.chaos.judge import MEGABYTES_ALLOWED, memory_growth
from tests.chaos.waits import MOST_LATENESS, measure_waits

_EXAMPLES_SHOWN = 3
_COLUMNS = 10


def report(evidence, findings):
    """Yields lines. Times are seconds since the workers were ready."""
    zero = evidence.samples[0].at
    runs = sum(len(case.runs) for case in evidence.cases)
    yield f"{len(evidence.cases)} jobs, {runs} runs, {evidence.samples[-1].at - zero:.0f} s"
    yield f"Jobs: {_tally(case.job.name for case in evidence.cases)}"
    yield f"Faults: {_tally(incident.fault for incident in evidence.incidents)}"
    yield ""
    for finding in findings:
        yield f"{finding.title:<34}{len(finding.examples):>6}{'  FAILED' * finding.is_failure}"
    yield ""
    yield from _describe_waits(evidence)
    resumed = sum(run.first_row > 0 for case in evidence.cases for run in case.runs)
    yield f"{resumed} runs resumed from a checkpoint.\n"
    yield from _chart(evidence.samples, zero)
    if failures := [finding for finding in findings if finding.is_failure]:
        yield from _explain(failures, evidence.incidents, zero)
    yield ""
    yield "FAILED" if failures else "Passed"


def _tally(names):
    return ", ".join(f"{name} {count}" for name, count in collections.Counter(names).most_common())


def _describe_waits(evidence):
    if not (waits := list(measure_waits(evidence))):
        return
    lateness = [wait.lateness for wait in waits]
    cancels = sum(case.cancelled_at is not None for case in evidence.cases)
    yield f"{len(waits)} waits ended in a run, and {cancels} in a cancel."
    yield (
        f"Late by {statistics.median(lateness):.2f} s in the median and {max(lateness):.2f} s at "
        f"most, {sum(seconds > MOST_LATENESS for seconds in lateness)} by over {MOST_LATENESS} s."
    )
    yield (
        f"{sum(wait.unexplained_lateness > 0 for wait in waits)} were late outside any fault or "
        f"backlog, by {max(wait.unexplained_lateness for wait in waits):.2f} s at most "
        f"({MOST_LATENESS} allowed)."
    )
    yield ""


def _chart(samples, zero):
    shown = [samples[column * (len(samples) - 1) // (_COLUMNS - 1)] for column in range(_COLUMNS)]
    yield "The worker that was never replaced, with its template:"
    yield "second     " + "".join(f"{sample.at - zero:7.0f}" for sample in shown)
    yield "RSS in MB  " + "".join(f"{sample.megabytes:7.1f}" for sample in shown)
    yield "descriptors" + "".join(f"{sample.descriptors:7}" for sample in shown)
    yield (
        f"Peak {max(sample.megabytes for sample in samples):.1f} MB, "
        f"steady growth {memory_growth(samples):+.1f} MB "
        f"({MEGABYTES_ALLOWED} allowed)"
    )


def _explain(failures, incidents, zero):
    yield "\nFaults:"
    for incident in incidents:
        yield f"  {incident.began - zero:7.2f} to {incident.ended - zero:.2f}: {incident.fault}"
    for finding in failures:
        yield f"\nExamples of {finding.title}:"
        for example in finding.examples[:_EXAMPLES_SHOWN]:
            yield from _tell(example, zero) if isinstance(example, Case) else [f"  {example}"]


def _tell(case, zero):
    yield f"  {case.job.name} {case.job.occurrence_id}{', dead-lettered' * case.is_dead_lettered}"
    events = [
        (update.at, f"{update.status.name} from {update.instance} {update.start_time or ''}")
        for update in case.updates
    ]
    for run in case.runs:
        end = "returned" if run.returned else "last seen"
        events.append((run.began, f"began on {run.worker}, retry count {run.retry_count}"))
        events.append((run.last_seen, f"{end} on {run.worker}"))
        if run.next_row:
            events.append((run.last_seen, f"did rows {run.first_row} to {run.next_row - 1}"))
        if run.due_at:
            events.append((run.due_at, f"due, as asked at {run.last_seen - zero:.2f}"))
    if case.cancelled_at:
        events.append((case.cancelled_at, "cancelled"))
    for at, text in sorted(events):
        yield f"  {at - zero:9.2f} {text}"
