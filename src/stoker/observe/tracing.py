"""OpenTelemetry, as a plugin."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from stoker import checks
from stoker.engine.formats import describe_error
from stoker.errors import ConfigError, Retry
from stoker.masking import scrubbed
from stoker.plugins import Outgoing, Plugin
lazy from stoker.running import RunningJob

if TYPE_CHECKING:  # not lazy: the package may be missing, and tools such as help() resolve every lazy name
    from opentelemetry.trace import Span, TracerProvider


class OpenTelemetry(Plugin):
    """A span for each enqueue, and one for each run that links to it.

    A run starts a trace of its own, since it may come days later. With `same_trace` it joins that of its enqueue.
    """

    def __init__(self, tracer_provider: TracerProvider | None = None, *, same_trace: bool = False) -> None:
        try:
            from opentelemetry import context, propagate, trace
        except ImportError as error:
            raise ConfigError(
                "Tracing needs the package 'opentelemetry-api'. Install Stoker with the extra 'otel': stoker[otel]."
            ) from error
        if tracer_provider is not None and not hasattr(tracer_provider, "get_tracer"):
            raise ConfigError(f"OpenTelemetry takes a TracerProvider, got {checks.shown(tracer_provider)}.")
        self._context, self._propagate, self._trace = context, propagate, trace
        self._tracer = trace.get_tracer("stoker", tracer_provider=tracer_provider)
        self._is_same_trace = checks.flag("OpenTelemetry: same_trace", same_trace)

    @contextmanager
    def around_enqueue(self, jobs: Sequence[Outgoing]) -> Iterator[None]:
        attributes: dict[str, str | int] = {"messaging.system": "stoker", "messaging.operation.type": "send"}
        queues, tasks = {job.queue for job in jobs}, {job.name for job in jobs}
        if len(queues) == 1:
            attributes["messaging.destination.name"] = jobs[0].queue
        if len(tasks) == 1:
            attributes["stoker.task"] = jobs[0].name
        if len(jobs) > 1:
            attributes["messaging.batch.message_count"] = len(jobs)
        name = f"enqueue {jobs[0].name}" if len(tasks) == 1 else "enqueue"
        with self._within(self._tracer.start_span(name, kind=self._trace.SpanKind.PRODUCER, attributes=attributes)):
            carrier: dict[str, str] = {}
            self._propagate.inject(carrier)
            for job in jobs:
                job.metadata.update(carrier)
            yield

    @contextmanager
    def around_run(self, job: RunningJob) -> Iterator[None]:
        trace = self._trace
        sent = self._propagate.extract(job.metadata, self._context.Context())
        origin = trace.get_current_span(sent).get_span_context()
        parent = sent if self._is_same_trace else trace.set_span_in_context(trace.INVALID_SPAN, sent)
        attributes: dict[str, str | int] = {
            "messaging.system": "stoker",
            "messaging.operation.type": "process",
            "messaging.destination.name": job.queue,
            "messaging.message.id": job.id,
            "stoker.task": job.name,
            "stoker.attempt": job.attempt,
        }
        links = [trace.Link(origin)] if origin.is_valid else []
        span = self._tracer.start_span(f"run {job.name}", parent, trace.SpanKind.CONSUMER, attributes, links)
        token = self._context.attach(parent)  # for its baggage
        try:
            with self._within(span, job.raw_arguments):
                yield
        finally:
            self._context.detach(token)

    @contextmanager
    def _within(self, span: Span, raw_arguments: bytes = b"") -> Iterator[None]:
        # We record an error ourselves, because its text may hold a secret.
        with self._trace.use_span(span, end_on_exit=True, record_exception=False, set_status_on_exception=False):
            try:
                yield
            except Retry:
                span.add_event("retry")
                raise
            except BaseException as raised:
                error = describe_error(raised)
                message = scrubbed(error.message, raw_arguments)
                stack = scrubbed(error.traceback, raw_arguments)
                span.set_attribute("error.type", error.type)
                span.set_status(self._trace.StatusCode.ERROR, message)
                span.add_event(
                    "exception",
                    {"exception.type": error.type, "exception.message": message, "exception.stacktrace": stack},
                )
                raise
