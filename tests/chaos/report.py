"""Puts a run and its findings into words."""

import collections

from tests.chaos.evidence import Case
from tests.chaos.judge import MEGABYTES_ALLOWED, memory_growth

_EXAMPLES_SHOWN = 3
_COLUMNS = 10


def report(evidence, findings):
    """Yields lines. Times are seconds since the workers were ready."""
    zero = evidence.samples[0].at
    runs = sum(len(case.runs) for case in evidence.cases)
    yield f"{len(evidence.cases)} jobs, {runs} runs, {evidence.samples[-1].at - zero:.0f} s"
    yield f"Jobs: {_tally(case.job.name.lower() for case in evidence.cases)}"
    yield f"Faults: {_tally(incident.fault for incident in evidence.incidents)}"
    yield ""
    for finding in findings:
        yield f"{finding.title:<32}{len(finding.examples):>6}{'  FAILED' * finding.is_failure}"
    yield ""
    yield from _chart(evidence.samples, zero)
    if failures := [finding for finding in findings if finding.is_failure]:
        yield from _explain(failures, evidence.incidents, zero)
    yield ""
    yield "FAILED" if failures else "Passed"


def _tally(names):
    return ", ".join(f"{name} {count}" for name, count in collections.Counter(names).most_common())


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
    for at, text in sorted(events):
        yield f"  {at - zero:9.2f} {text}"
