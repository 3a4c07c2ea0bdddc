"""One trace from the request that starts a run through each attempt of its steps. Needs the `otel` extra."""

from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from durableflows import codec
from durableflows.engine.attempt import StepInfo

# Not the global propagator: that would store the request's baggage, which anyone can send, with the run.
_propagator = TraceContextTextMapPropagator()
_tracer = trace.get_tracer("durableflows")


class Tracing:
    """For DURABLEFLOWS["MIDDLEWARE"]. Spans carry names and ids, and never arguments or results."""

    def capture(self) -> dict[str, str]:
        carrier: dict[str, str] = {}
        # A span of its own, so that a run's steps share a trace even when its start is in none.
        with _tracer.start_as_current_span("start run", kind=trace.SpanKind.PRODUCER):
            _propagator.inject(carrier)
        return carrier

    @contextmanager
    def around(self, context: dict[str, str], info: StepInfo) -> Iterator[None]:
        attributes = {
            "workflow": info.workflow,
            "run.id": str(info.run_id),
            "run.key": info.run_key,
            "queue": info.queue,
            "step.position": info.position,
            "step.attempt": info.attempt,
        }
        with _tracer.start_as_current_span(
            info.name,
            _propagator.extract(context),
            trace.SpanKind.CONSUMER,
            {f"durableflows.{name}": value for name, value in attributes.items() if value is not None},
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield
            except Exception as error:
                _record(span, error)
                raise


def _record(span: trace.Span, error: Exception) -> None:
    """The error as the history shows it, so that a trace tells no more than the admin does."""
    shown = codec.describe_error(codec.encode_error(error))
    span.set_status(trace.StatusCode.ERROR, shown.type)
    span.add_event(
        "exception",
        {
            "exception.type": shown.type,
            "exception.message": shown.message,
            "exception.stacktrace": shown.traceback,
        },
    )
