"""One producer span for each dispatch, and one consumer span for each attempt.

The job opens its span, so that the handler's spans are its children. A job that is killed takes
its open span with it, and the worker records one in its place.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import context, propagate, trace
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from milvaion_worker import AsyncClient, Client, JobContext, Worker, __version__
from milvaion_worker.contrib._failures import is_jobs_own_failure
from milvaion_worker.contrib._flushing import Flusher
from milvaion_worker.contrib._notes import Notes
from milvaion_worker.events import JobFinished

__all__ = ["install", "instrument"]

_W3C = TraceContextTextMapPropagator()
_ENDED = "ended"
"""Until the span has ended, the attempt's note is its `traceparent`, or empty."""


def install(worker: Worker, *, flush_timeout: float = 2.0) -> None:
    """Trace through the global tracer provider. A job waits `flush_timeout` s for its export."""
    tracing = _Tracing(Notes(worker, "opentelemetry"), flush_timeout)
    worker.around_job(tracing.around_job)
    worker.on(JobFinished)(tracing.on_finished)
    worker._tracer = _trace_dispatch


def instrument(client: Client | AsyncClient) -> None:
    """Have the client's dispatches carry the caller's trace. `install` does so for `ctx.client`."""
    if not isinstance(client, Client | AsyncClient):
        raise TypeError("instrument takes a Client or an AsyncClient. For a worker, call install.")
    client._backend.tracer = _trace_dispatch


@contextmanager
def _trace_dispatch(job_name: str) -> Iterator[dict[str, str]]:
    attributes = _attributes("send", job_name)
    with _tracer().start_as_current_span(
        f"send {job_name}", kind=SpanKind.PRODUCER, attributes=attributes
    ) as span:
        headers: dict[str, str] = {}
        propagate.inject(headers)
        try:
            yield headers
        except Exception as error:
            span.set_attribute("error.type", type(error).__name__)
            raise


class _Tracing:
    def __init__(self, notes: Notes, flush_timeout: float) -> None:
        self._notes = notes
        self._flusher = Flusher(_flush, flush_timeout)

    def around_job(self, ctx: JobContext) -> Iterator[None]:
        parent = propagate.extract(ctx.headers)
        carrier: dict[str, str] = {}
        _W3C.inject(carrier, parent)
        self._notes.leave(ctx, carrier.get("traceparent", ""))
        span = _start_span(ctx.job.name, ctx.occurrence_id, ctx.retry_count, parent)
        try:
            with _current(span, parent):
                yield
        except BaseException as error:
            _record(span, error, ctx)
            raise
        finally:
            span.end()
            self._notes.leave(ctx, _ENDED)
            self._flusher.after_job()

    def on_finished(self, finished: JobFinished) -> None:
        note = self._notes.take(finished)
        # With no note the hook never ran: the job failed before it, or was cancelled unstarted.
        if note == _ENDED or (note is None and finished.outcome != "failed"):
            return
        span = _start_span(
            finished.job_name,
            finished.occurrence_id,
            finished.retry_count,
            _W3C.extract({"traceparent": note or ""}),
            start_time=time.time_ns() - int(finished.duration * 1e9),
        )
        if finished.outcome in ("failed", "timed_out"):
            _mark_failed(span, finished.outcome)
        span.end()


def _flush() -> None:
    # Only the SDK's provider has anything to flush.
    if force_flush := getattr(trace.get_tracer_provider(), "force_flush", None):
        force_flush()


def _start_span(
    job_name: str,
    occurrence_id: str,
    retry_count: int,
    parent: context.Context,
    start_time: int | None = None,
) -> Span:
    attributes: dict[str, str | int] = _attributes("process", job_name) | {
        "messaging.message.id": occurrence_id,
        "milvaion.retry_count": retry_count,
    }
    return _tracer().start_span(
        f"process {job_name}", parent, SpanKind.CONSUMER, attributes, start_time=start_time
    )


def _tracer() -> trace.Tracer:
    return trace.get_tracer("milvaion_worker", __version__)


def _attributes(operation: str, job_name: str) -> dict[str, str | int]:
    return {
        "messaging.system.name": "milvaion",
        "messaging.system": "milvaion",  # The attribute's earlier name, which backends still read.
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": job_name,
    }


@contextmanager
def _current(span: Span, parent: context.Context) -> Iterator[None]:
    """Make the span current within the parent's context, which holds the message's baggage."""
    token = context.attach(trace.set_span_in_context(span, parent))
    try:
        yield
    finally:
        context.detach(token)


def _record(span: Span, error: BaseException, ctx: JobContext) -> None:
    if ctx.abort_reason == "timeout":
        _mark_failed(span, "timed_out")
    elif is_jobs_own_failure(error, ctx):
        span.record_exception(error)
        _mark_failed(span, type(error).__name__)


def _mark_failed(span: Span, error_type: str) -> None:
    span.set_attribute("error.type", error_type)
    span.set_status(StatusCode.ERROR)
