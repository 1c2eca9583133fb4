"""The OpenAPI document against what the routes really do."""

import json
import re
from pathlib import Path

import jsonschema
from openapi_spec_validator import validate

from tests.harness.checks import one_storage
from tests.harness.client import SSE
from turnstream import AgentError, Data, Thinking, ToolResult, ToolUse, Usage
from turnstream.authoring.outputs import AskApproval

pytestmark = one_storage

OWN_ROUTES = ("/turn", "/api/conversations", "/api/agents")


class Described:
    """Sends requests, and fails on anything about them that the document does not say."""

    def __init__(self, client, document):
        self.client, self.document, self.ids, self.used = client, document, {}, set()

    def check(self, value, schema):
        jsonschema.validate(value, schema | {"components": self.document["components"]})

    async def __call__(self, status, method, template, body=None, headers=None, **query):
        operation = self.document["paths"][template][method]
        self.used.add((method, template))
        named = {parameter["name"] for parameter in operation.get("parameters", ())}
        assert {*query, *(headers or {})} - {"accept"} <= named
        if body is not None and status != 400:
            self.check(body, operation["requestBody"]["content"]["application/json"]["schema"])
        path = template.format(**self.ids)
        response = await self.client.request(method, path, json=body, headers=headers, params=query)
        assert response.status_code == status, response.text
        content = operation["responses"][str(status)].get("content", {})
        if not response.content:
            assert content == {}
            return None
        schema = content[response.headers["content-type"]]["schema"]
        assert all(kind["schema"] for kind in content.values())
        value = response.text if schema.get("type") == "string" else response.json()
        self.check(value, schema)
        return value


async def test_the_document_is_valid_and_the_reference_names_each_route(local):
    client = await local.api()
    document = await client.json("GET", "/openapi.json")
    validate(document)
    assert "/openapi.json" in (await client.get("/docs")).text
    reference = (Path(__file__).parents[3] / "docs/api.md").read_text()
    reference = re.sub(r"\{\w+\}", "{}", reference)
    for path, methods in document["paths"].items():
        for method in methods if path.startswith(OWN_ROUTES) else ():
            assert re.sub(r"\{\w+\}", "{}", f"`{method.upper()} {path}") in reference


async def test_every_route_answers_as_described(local, scripted):
    client = await local.start(scripted)
    ask = Described(client, await client.json("GET", "/openapi.json"))
    one, echo = "/api/conversations/{conversation_id}", {"agentId": "echo"}

    await ask(200, "get", "/api/agents")
    session = (await ask(201, "post", "/api/conversations", {"title": "T"}))["id"]
    body = {"prompt": "Hi", "sessionId": session, "context": {"a": 1}}
    turn = (await ask(202, "post", "/turn", body, {"Prefer": "respond-async"}))["turnId"]
    ask.ids = {"conversation_id": session, "turn_id": turn, "message_id": turn, "call_id": "c1"}
    await ask(409, "post", "/turn", body)
    live = await client.follow(turn)
    (await scripted.next_run()).finish(Thinking("Hm"), ToolUse("c1", "t", {}), AskApproval("c1"))
    await live.until("approval")
    await ask(200, "post", "/turn/{turn_id}/approvals/{call_id}", {"approved": True})
    run = await scripted.next_run()
    run.finish(ToolResult("c1", 1), Data("n", 1), "Text", Usage(1, 1), AgentError("No."))
    await live.finish()
    for frame in live.frames[1:]:
        ask.check(frame.data, {"$ref": "#/components/schemas/Event"})

    await ask(200, "get", "/turn/{turn_id}")
    events = await ask(200, "get", "/turn/{turn_id}", None, SSE, lastEventId=live.frames[0].id)
    assert json.loads(events.rpartition("data: ")[2])["stopReason"] == "error"
    await ask(204, "get", "/turn/{turn_id}", None, SSE | {"Last-Event-ID": live.cursor})
    await ask(204, "post", "/turn", body, SSE | {"Last-Event-ID": live.cursor})
    await ask(200, "post", "/turn/{turn_id}/stop")
    retry = await ask(202, "post", "/turn/{turn_id}/retry", None, {"Prefer": "respond-async"})
    (await scripted.next_run()).finish()
    await (await client.follow(retry["turnId"])).finish()
    await ask(200, "post", "/turn", body | echo, {"Idempotency-Key": "k"})
    await ask(422, "post", "/turn", body, {"Idempotency-Key": "k"})
    await ask(400, "post", "/turn", {})
    await ask(200, "post", f"{one}/stream", {"content": "Hi"} | echo)
    await ask(204, "get", f"{one}/stream")
    await ask(200, "post", f"{one}/stop")
    await ask(201, "post", f"{one}/messages", {"role": "user", "content": "Hi"})
    await ask(200, "get", f"{one}/messages", limit=6)
    await ask(200, "patch", one + "/messages/{message_id}", {"content": "New"})
    await ask(204, "delete", one + "/messages/after/{message_id}")
    await ask(200, "patch", one, {"pinnedAt": "2030-01-01T00:00:00Z", "title": None})
    await ask(200, "get", "/api/conversations", search="", archived=False, pinned=True, limit=1)
    await ask(200, "get", one)
    await ask(204, "delete", one)
    await ask(404, "get", one)

    paths = ask.document["paths"]
    assert ask.used == {
        (m, path) for path in paths if path.startswith(OWN_ROUTES) for m in paths[path]
    }
