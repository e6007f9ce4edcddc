"""In processes of their own, since OpenTelemetry's providers can be set only once."""

import json
import subprocess
import sys

RUNS = """
import logging
from remote_runtime import Namespace, SyncRuntime
logging.basicConfig(level=logging.DEBUG)
async def anything(member, secret):
    raise ValueError(secret)
with SyncRuntime(env={"TOKEN": "hunter2"}, max_concurrent_runs=1) as runtime:
    bindings = {"f": len, "api": Namespace({}, default=anything)}
    code = "f('hunter2'); await api.hunter2('hunter2')"
    handles = [runtime.start(text, bindings=bindings, tenant="hunter2") for text in (code, "1")]
    [handle.result() for handle in handles]
"""
OBSERVED = f"""
import json
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider, export
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, in_memory_span_exporter
spans, reader = in_memory_span_exporter.InMemorySpanExporter(), export.InMemoryMetricReader()
trace.set_tracer_provider(TracerProvider())
trace.get_tracer_provider().add_span_processor(SimpleSpanProcessor(spans))
metrics.set_meter_provider(MeterProvider([reader]))
{RUNS}
print(json.dumps([json.loads(span.to_json()) for span in spans.get_finished_spans()]))
print(reader.get_metrics_data().to_json(None))
"""


def run(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)


def test_spans_metrics_and_logs_say_what_happened_and_nothing_of_the_program():
    finished = run(OBSERVED)
    assert "hunter2" not in finished.stdout + finished.stderr
    assert ("is ready" in finished.stderr, "ended as exception" in finished.stderr) == (True, True)

    spans, metrics = map(json.loads, finished.stdout.splitlines())
    assert [(span["name"].split(".")[1], span["status"]["status_code"]) for span in spans] == [
        ("setup", "UNSET"),
        ("call", "UNSET"),
        ("call", "ERROR"),
        ("run", "ERROR"),
        ("run", "UNSET"),
    ]
    assert {span["parent_id"] for span in spans[:3]} == {spans[3]["context"]["span_id"]}
    assert [span["attributes"]["remote_runtime.function"] for span in spans[1:3]] == ["f", "api"]

    found = metrics["resource_metrics"][0]["scope_metrics"][0]["metrics"]
    points = {metric["name"].partition(".")[2]: metric["data"]["data_points"] for metric in found}
    endings = {p["attributes"]["remote_runtime.ending"]: p["value"] for p in points["run.endings"]}
    assert endings == {"exception": 1, "ok": 1}
    assert (points["queue.length"][0]["value"], points["queue.duration"][0]["count"]) == (0, 2)
    assert len(points["run.duration"]) == 2


def test_an_application_that_does_not_use_it_never_loads_it():
    assert run(f"{RUNS}\nimport sys\nprint('opentelemetry' in sys.modules)").stdout == "False\n"
