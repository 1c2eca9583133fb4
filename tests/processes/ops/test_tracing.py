import asyncio

import pytest

from tests.harness.provider import Provider, call, say

otlp = pytest.importorskip("opentelemetry.proto.collector.trace.v1.trace_service_pb2")

AGENTS = """
from turnstream import ModelAgent

def weather(city: str) -> str:
    "Today's weather."
    raise LookupError(city)

assistant = ModelAgent("assistant", tools=[weather])
"""
TRACE, CALLER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


def spans_in(requests):
    """Each exported span, with the name of its service."""
    for request in requests:
        for batch in otlp.ExportTraceServiceRequest.FromString(request.body).resource_spans:
            resource = {item.key: item.value.string_value for item in batch.resource.attributes}
            for scope in batch.scope_spans:
                yield from ((resource["service.name"], span) for span in scope.spans)


async def test_one_trace_leads_from_the_request_through_the_queue_to_the_model_and_tools(
    cluster, receiver, tmp_path
):
    (tmp_path / "traced.py").write_text(AGENTS)
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url}
    async with Provider() as provider:
        provider.script(call("weather", city="Private"), say("Private"))
        model = {"agents": "traced.py", "model": "m", "openai_base_url": provider.url}
        processes = await asyncio.gather(cluster.api(env=env), cluster.worker(env=env, **model))
        client = cluster.client(processes[0])
        parent = {"traceparent": f"00-{TRACE}-{CALLER}-01"}
        await client.json("POST", "/turn", json={"prompt": "Private"}, headers=parent)
        await client.json("GET", "/api/conversations?search=Private")
        await client.json("GET", "/healthz")
        # They export what is left as they exit.
        await asyncio.gather(*(process.terminate() for process in processes))

    spans = list(spans_in(receiver.received))
    names = {span.span_id.hex(): span.name for _, span in spans} | {CALLER: "caller"}
    tree = [
        (service, names[span.parent_span_id.hex()], span.name)
        for service, span in spans
        if span.trace_id.hex() == TRACE
    ]
    assert sorted(tree) == [
        ("turnstream-api", "caller", "POST /turn"),
        ("turnstream-worker", "POST /turn", "turn"),
        ("turnstream-worker", "turn", "chat m"),
        ("turnstream-worker", "turn", "chat m"),
        ("turnstream-worker", "turn", "execute_tool weather"),
    ]
    assert "GET /api/conversations" in names.values()
    assert "GET /healthz" not in names.values()
    assert not any(b"Private" in request.body for request in receiver.received)
