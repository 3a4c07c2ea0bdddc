import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from durableflows import sleep, step, workflow
from durableflows.contrib import otel
from tests.operations.flows import pay


@step(name="otel.ship")
def ship():
    with otel._tracer.start_as_current_span("carrier"):
        pass


@workflow(name="otel.order")
def order():
    pay(1)
    sleep(3600)
    ship.using(queue="elsewhere")()


@pytest.fixture
def spans(settings, monkeypatch):
    settings.DURABLEFLOWS = {"MIDDLEWARE": ["durableflows.contrib.otel.Tracing"]}
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(otel, "_tracer", provider.get_tracer("tests"))
    return exporter.get_finished_spans


def test_one_trace_runs_from_the_request_through_children_sleeps_and_queues(flows, spans):
    with otel._tracer.start_as_current_span("request") as request:
        handle = order.start()
    flows.advance(4000)
    named = {span.name: span for span in spans()}
    assert [span.name for span in spans()] == ["start run", "request", "ops.charge", "carrier", "otel.ship"]
    assert {span.context.trace_id for span in spans()} == {request.get_span_context().trace_id}
    assert named["carrier"].parent.span_id == named["otel.ship"].context.span_id
    assert named["otel.ship"].attributes["durableflows.run.id"] == str(handle.id)


def test_each_failed_attempt_is_a_span_with_its_error_and_no_argument(flows, spans, outage):
    pay.start(1, "1111-hush")
    flows.advance(60)
    attempts = [span for span in spans() if span.name == "ops.charge"]
    assert [span.attributes["durableflows.step.attempt"] for span in attempts] == [1, 2]
    assert {span.status.description for span in attempts} == {"ConnectionError"}
    assert len({span.context.trace_id for span in spans()}) == 1
    assert not any("hush" in span.to_json() for span in spans())
