"""OpenTelemetry spans and metrics. They hold names, kinds and times, and nothing of a program.

Nothing is imported for them: an application that has set OpenTelemetry up has loaded it already.
"""

import functools
import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

_SCOPE = "remote_runtime"
_SECONDS_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 300)

Attributes = Mapping[str, str | None]


class Span:
    def __init__(self, span: Any) -> None:
        self._span = span

    def finish(self, *, ok: bool, **attributes: str | None) -> None:
        if self._span is not None:
            self._span.set_attributes(_named(attributes))
            if not ok:
                self._span.set_status(sys.modules["opentelemetry.trace"].StatusCode.ERROR)


_NO_SPAN = nullcontext(Span(None))


def span(name: str, **attributes: str | None) -> AbstractContextManager[Span]:
    trace = sys.modules.get("opentelemetry.trace")
    return _NO_SPAN if trace is None else _span(trace, name, attributes)


@contextmanager
def _span(trace: Any, name: str, attributes: Attributes) -> Iterator[Span]:
    with _tracer(trace.get_tracer_provider()).start_as_current_span(
        f"{_SCOPE}.{name}",
        attributes=_named(attributes),
        # An exception's text could hold an argument or a secret.
        record_exception=False,
        set_status_on_exception=False,
    ) as current:
        yield Span(current)


def count_queued(change: int, provider: str) -> None:
    if instruments := _current_instruments():
        instruments.queued.add(change, _named({"provider": provider}))


def record_run(queue_seconds: float, seconds: float, **attributes: str | None) -> None:
    if instruments := _current_instruments():
        named = _named(attributes)
        instruments.waits.record(queue_seconds, _named({"provider": attributes["provider"]}))
        instruments.durations.record(seconds, named)
        instruments.endings.add(1, named)


class _Instruments:
    def __init__(self, provider: Any) -> None:
        meter = provider.get_meter(_SCOPE)
        self.queued = meter.create_up_down_counter(f"{_SCOPE}.queue.length", "{run}")
        self.endings = meter.create_counter(f"{_SCOPE}.run.endings", "{run}")
        self.waits, self.durations = (
            meter.create_histogram(name, "s", explicit_bucket_boundaries_advisory=_SECONDS_BUCKETS)
            for name in (f"{_SCOPE}.queue.duration", f"{_SCOPE}.run.duration")
        )


_instruments = functools.lru_cache(maxsize=1)(_Instruments)


def _current_instruments() -> _Instruments | None:
    metrics = sys.modules.get("opentelemetry.metrics")
    return None if metrics is None else _instruments(metrics.get_meter_provider())


@functools.lru_cache(maxsize=1)
def _tracer(provider: Any) -> Any:
    return provider.get_tracer(_SCOPE)


def _named(attributes: Attributes) -> dict[str, str]:
    return {f"{_SCOPE}.{name}": str(value) for name, value in attributes.items() if value}
