import asyncio

import pytest
from opentelemetry import baggage, context
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode

from stoker import JobFailed
from stoker.observe.tracing import OpenTelemetry


@pytest.fixture
def provider():
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
    provider.spans = lambda: {span.name: span for span in exporter.get_finished_spans()}
    return provider


@pytest.mark.parametrize("same_trace", [False, True])
def test_a_run_links_to_the_request_that_enqueued_it(app, provider, same_trace):
    app.use(OpenTelemetry(provider, same_trace=same_trace))
    tracer = provider.get_tracer("shop")

    @app.task(name="ship")
    async def ship() -> str:
        await asyncio.sleep(0.001)
        with tracer.start_as_current_span("label"):
            return baggage.get_baggage("tenant")

    token = context.attach(baggage.set_baggage("tenant", "acme"))
    with tracer.start_as_current_span("request"):
        job = ship.enqueue()
    context.detach(token)
    with app.worker():
        assert job.result(timeout=60) == "acme"
    request, sent, run, label = map(provider.spans().get, ["request", "enqueue ship", "run ship", "label"])
    assert sent.parent.span_id == request.context.span_id
    assert [link.context.span_id for link in run.links] == [sent.context.span_id]
    assert (run.context.trace_id == request.context.trace_id) == same_trace
    assert label.parent.span_id == run.context.span_id
    assert (run.attributes["messaging.message.id"], run.attributes["stoker.attempt"]) == (job.id, 1)


def test_a_failed_run_is_recorded_without_its_secrets(app, provider):
    @app.task(name="log_in", attempts=1)
    def log_in(password: str) -> None:
        raise ValueError(f"{password} is wrong")

    job = log_in.enqueue("hunter" + "2")
    app.use(OpenTelemetry(provider))
    with app.worker(), pytest.raises(JobFailed):
        job.result(timeout=60)
    run = provider.spans()["run log_in"]
    assert (run.status.status_code, run.status.description, len(run.links)) == (StatusCode.ERROR, "*** is wrong", 0)
    assert "hunter2" not in run.to_json()
