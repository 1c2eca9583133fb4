"""Any JSON, on any route or from any agent, is refused or comes back whole wherever it is read."""

import asyncio
import base64
import json
import math
import random
import re
from decimal import Decimal
from typing import Any, NamedTuple

import pytest
import sqlalchemy as sa

from tests.harness.checks import conversation, settled
from tests.harness.client import parts_of
from tests.harness.processes import eventually
from turnstream import (
    AgentError,
    AskApproval,
    Checkpoint,
    Data,
    DataPart,
    Snapshot,
    Thinking,
    ToolResult,
    ToolUse,
    Usage,
    agent,
)
from turnstream.ops import export, webhooks
from turnstream.text import to_json

SECRET = "whsec_" + base64.b64encode(bytes(32)).decode()
CHARACTERS = [*'a "\\/[]{},:\n\r\t\0\x7f\x85\u2028\ufeff\uffffé😀', "\ud83d", "\ude00", "\\u0000"]
NUMBERS = [0, -1, 2**53 + 1, 2**64, -(2**63) - 1, 10**400, -0.0, 0.1, 5e-324, 1.797e308]
UNFIT_NUMBERS = [10**1000, -(10**4299), 10**5000, -math.inf, math.nan]


class Sample(NamedTuple):
    value: Any
    text: str
    """As JSON, or as near to it as a careless client would get."""

    def nested(self, depth, rng):
        value, text = self
        for _ in range(depth):
            if rng.random() < 0.5:
                value, text = [value], f"[{text}]"
            else:
                value, text = {"k": value}, f'{{"k":{text}}}'
        return Sample(value, text)


def leaf(value):
    if type(value) is int:
        return Sample(value, str(Decimal(value)))  # `str` refuses the longest
    return Sample(value, json.dumps(value).replace("Infinity", "1e999"))


def odd_string(rng):
    return "".join(rng.choices(CHARACTERS, k=rng.randrange(12)))


def generated(rng, levels=3):
    match rng.randrange(5 if levels else 3):
        case 0:
            return leaf(rng.choice([None, True, False, *NUMBERS]))
        case 1 | 2:
            return leaf(odd_string(rng))
    items = [generated(rng, levels - 1) for _ in range(rng.randrange(4))]
    if rng.random() < 0.5:
        return Sample([i.value for i in items], f"[{','.join(i.text for i in items)}]")
    pairs = {f"{odd_string(rng)}{number}": item for number, item in enumerate(items)}
    text = ",".join(f"{json.dumps(key)}:{item.text}" for key, item in pairs.items())
    return Sample({key: item.value for key, item in pairs.items()}, f"{{{text}}}")


def samples(kind):
    """Pairs of a sample and whether it is so ordinary that refusing it would be wrong.

    The one that tests storage the hardest comes first.
    """
    rng = random.Random(kind)
    match kind:
        case "deep":
            depths = (98, 99, 100, 101, 980, 5000)  # of a context, a body's field and an output
            return [(leaf(rng.choice(NUMBERS)).nested(n, rng), n == 98) for n in depths] + [
                (leaf("[" * 950 + "]" * 950), True)  # a tool's result may be read as JSON
            ]
        case "wide":
            keys = {f"{odd_string(rng)}{n}": n for n in range(1000)}
            return [(leaf(v), True) for v in ([keys, *[[]] * 2000], "".join(keys))]
        case "numbers":
            fit = [(leaf(NUMBERS), True), (leaf(-(10**999)), True)]
            return fit + [(leaf(number), False) for number in UNFIT_NUMBERS]
        case "strings":
            keys = {"": 1, "__proto__": {"type": "text"}, "\0": 2, "a\udc00": 3}
            return [(leaf(value), True) for value in ("".join(CHARACTERS), keys)]
    items = [generated(rng) for _ in range(12)]
    mixed = Sample([item.value for item in items], f"[{','.join(item.text for item in items)}]")
    return [(mixed.nested(93, rng), True)]


def cleaned(value):
    """What the manual says is stored."""
    if isinstance(value, str):
        return re.sub("[\0\ud800-\udfff]", "\ufffd", json.loads(json.dumps(value)))
    if isinstance(value, dict):
        return {cleaned(key): cleaned(item) for key, item in value.items()}
    if isinstance(value, list):
        return [cleaned(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def holds(tree, value):
    if type(tree) is type(value) and tree == value:
        return True
    items = tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ()
    return any(holds(item, value) for item in items)


X = "<the sample>"
USER = {"role": "user", "parts": [{"type": "text", "text": "a"}]}
CALL = {"type": "function_call", "call_id": "c", "name": "n", "arguments": "<the sample's text>"}
FILE = {"mediaType": "a/b", "url": "data:,", "name": X}
# These take any JSON, and `mirror` says it back.
FREE_FIELDS = [
    ("/turn", {"prompt": "a", "context": {"x": X}}),
    ("{here}/stream", {"content": "a", "context": {"x": X}}),
    ("/api/chat", {"id": "{id}", "message": USER, "x": X}),
    ("/v1/responses", {"input": "a", "context": {"x": X}}),
]
# These take text, apart from a call's arguments.
STORED_FIELDS = [
    ("POST", "/turn", {"prompt": X, "sessionId": "{id}"}),
    ("POST", "/turn", {"prompt": "a", "sessionId": "{id}", "files": [FILE]}),
    ("POST", "{here}/stream", {"content": X}),
    ("POST", "{here}/messages", {"role": "user", "content": X}),
    ("PATCH", "{here}/messages/{message}", {"content": X}),
    ("PATCH", "{here}", {"title": X}),
    ("POST", "/api/conversations", {"title": X}),
    ("POST", "/api/chat", {"id": X, "message": USER}),
    ("POST", "/api/chat", {"id": "{id}", "message": USER | {"id": X}}),
    ("POST", "/v1/responses", {"input": X}),
    ("POST", "/v1/responses", {"input": "a", "metadata": {"x": X}}),
    ("POST", "/v1/responses", {"input": [CALL, {"role": "user", "content": "a"}]}),
]
OTHER_FIELDS = [
    *(("POST", "/turn", {"prompt": "a", key: X}) for key in ("sessionId", "agentId", "ifBusy")),
    *(("POST", route, X) for route in ("/turn", "/api/chat", "/v1/responses", "{here}/messages")),
    ("PATCH", "{here}", {"pinnedAt": X}),
    ("POST", "/turn/a/approvals/b", {"approved": X}),
    ("POST", "/api/chat", {"id": "{id}", "message": USER | {"parts": [{"type": X}]}}),
    ("POST", "/v1/responses", {"input": [{"role": X, "content": X}], "temperature": X}),
]
# Each has its outputs, and where an export has the value.
FREE_OUTPUTS = {
    "data": (lambda x: [Data("x", x)], lambda m: m["parts"][0]["value"]),
    "snapshot": (lambda x: ["a", Snapshot([DataPart("x", x)])], lambda m: m["parts"][0]["value"]),
    "args": (lambda x: [ToolUse("c", "n", x), AskApproval("c")], lambda m: m["parts"][0]["args"]),
    "memo": (lambda x: [ToolUse("c", "n", {}, x)], lambda m: m["toolCalls"]["c"]["memo"]),
    "checkpoint": (
        lambda x: [Checkpoint(x), ToolUse("c", "n", {}), AskApproval("c")],
        lambda m: m["parts"][1]["value"],
    ),
}
OTHER_OUTPUTS = {
    "result": lambda x: [ToolUse("c", "n", {}), ToolResult("c", x)],
    "text": lambda x: [x, Thinking(x), "."],
    "names": lambda x: [Data(x, 1), ToolUse(x, x, {}), ToolResult(x, "", preview=x)],
    "usage": lambda x: [Usage(input=x)],
    "error": lambda x: [AgentError(x)],
}


class Trial:
    """A stack with webhooks, whose agents yield the sample in hand."""

    async def start(self, local, receiver):
        @agent
        async def mirror(turn):
            yield Data("x", turn.context.get("x"))

        @agent
        async def teller(turn):
            make = OTHER_OUTPUTS.get(turn.prompt) or FREE_OUTPUTS[turn.prompt][0]
            for output in [Data("x", turn.checkpoint)] if turn.parts else make(self.sample.value):
                if isinstance(output, AgentError):
                    raise output
                yield output

        self.local, self.receiver = local, receiver
        hooks = {"webhook_url": receiver.url, "webhook_secret": SECRET}
        self.client = await local.start(mirror, teller, **hooks)
        return self

    async def each_sample(self, kind):
        """Takes each in hand, with nothing stored, and yields whether it is ordinary.

        Most checks come before storage, so SQLite gets only the first.
        """
        on_sqlite = self.local.backend.db.url is None
        for self.sample, ordinary in samples(kind)[: 1 if on_sqlite else None]:
            await self.local.backend.db.run(_erase_conversations)
            yield ordinary

    async def send(self, method, route, body):
        """The answer to a request that has the sample in it, in a conversation of its own."""
        id, here = await conversation(self.client)
        if "{message}" in route:
            first = {"role": "user", "content": "a"}
            message = await self.client.json("POST", f"{here}/messages", json=first)
            route = route.replace("{message}", message["id"])
        text = json.dumps(body).replace("{id}", id).replace(f'"{X}"', self.sample.text)
        text = text.replace(f'"{CALL["arguments"]}"', json.dumps(self.sample.text))
        response = await self.client.request(method, route.format(here=here), content=text)
        assert response.status_code < 500, (route, body)
        return response

    async def tell(self, output):
        """The id of a turn that yields the sample, once the turn has ended."""
        response = await self.client.post("/turn", json={"prompt": output, "agentId": "teller"})
        turn_id = response.headers["x-turn-id"]
        if response.json()["stopReason"] == "waiting":
            await self.client.json("POST", f"/turn/{turn_id}/approvals/c", json={"approved": True})
            await (await self.client.follow(turn_id)).finish()
        return turn_id

    async def exported(self):
        records = export.records(self.local.backend, "ada")
        return {record["id"]: json.loads(to_json(record)) async for record in records}

    async def check_every_reader(self, record):
        client, turn_id, here = self.client, record["id"], record["conversationId"]
        message = (await client.history(here))[-1]
        assert message == {key: record[key] for key in message}
        assert await eventually(lambda: self._webhook(turn_id)) == message
        replay = await client.follow(turn_id)
        await replay.finish()
        assert parts_of(replay.frames) == message["parts"]
        await client.json("GET", f"/api/chat/{here}/messages")
        await client.json("GET", f"/v1/responses/{turn_id}")
        assert (await client.get(f"/api/chat/{turn_id}/stream")).text.endswith("[DONE]\n\n")
        assert (await client.get(f"/v1/responses/{turn_id}?stream=true")).is_success

    def _webhook(self, turn_id):
        for request in self.receiver.received:
            if request.headers["webhook-id"].startswith(turn_id):
                event = json.loads(request.body)
                if event["type"] == "turn.ended":
                    return event["data"]["message"]
        return None


@pytest.fixture
async def trial(local, receiver, monkeypatch):
    monkeypatch.setattr(webhooks, "POLL_S", 0.03)
    return await Trial().start(local, receiver)


KINDS = pytest.mark.parametrize("kind", ["deep", "wide", "numbers", "strings", "mixed"])


@KINDS
async def test_a_request_is_refused_or_comes_back_whole(trial, kind):
    async for ordinary in trial.each_sample(kind):
        value = trial.sample.value
        free = [await trial.send("POST", *field) for field in FREE_FIELDS]
        await asyncio.gather(*(trial.send(*field) for field in OTHER_FIELDS))
        records = await trial.exported()
        assert not ordinary or all(response.is_success for response in free)
        for response in filter(lambda response: response.is_success, free):
            record = records[response.headers["x-turn-id"]]
            assert record["context"]["x"] == record["parts"][0]["value"] == cleaned(value)
            await trial.check_every_reader(record)

        for field in STORED_FIELDS:
            await trial.local.backend.db.run(_erase_conversations)
            response = await trial.send(*field)
            if response.is_success and value not in (None, ""):  # these two mean "none"
                records = await trial.exported()
                assert holds(records, cleaned(value)), field
                await trial.client.json("GET", "/api/conversations")
                if turn_id := response.headers.get("x-turn-id"):
                    await trial.check_every_reader(records[turn_id])


def _erase_conversations(db):
    db.execute(sa.text("DELETE FROM turnstream_conversations"))


@KINDS
async def test_an_agents_output_fails_its_turn_or_comes_back_whole(trial, kind):
    async for ordinary in trial.each_sample(kind):
        names = [*FREE_OUTPUTS, *OTHER_OUTPUTS]
        turn_ids = await asyncio.gather(*map(trial.tell, names))
        records = await trial.exported()
        for name, turn_id in zip(names, turn_ids, strict=True):
            record = records[turn_id]
            await trial.check_every_reader(record)
            if record["status"] != "complete":
                assert record["status"] == "failed"
                assert not (ordinary and name in (*FREE_OUTPUTS, "result")), name
            elif name in FREE_OUTPUTS:
                assert FREE_OUTPUTS[name][1](record) == cleaned(trial.sample.value), name
            elif name == "result":
                result, value = record["toolCalls"]["c"]["result"], cleaned(trial.sample.value)
                assert (result if isinstance(value, str) else json.loads(result)) == value


async def test_what_an_earlier_version_stored_can_end_and_be_exported(trial):
    stored, trial.sample = "[" * 100 + "]" * 100, leaf("<stored>")
    response = await trial.client.post("/turn", json={"prompt": "args", "agentId": "teller"})
    turn_id = response.headers["x-turn-id"]
    values = {"stored": stored, "context": f'"context":{{"x":{stored}}}'}
    for change in (
        "turnstream_steps SET events = replace(events, '\"<stored>\"', :stored)",
        "turnstream_turns SET request = replace(request, '\"context\":{}', :context)",
    ):
        rewrite = sa.text(f"UPDATE {change}")
        await trial.local.backend.db.run(lambda db, sql=rewrite: db.execute(sql, values).close())
    await trial.local.empty_redis()

    assert (await trial.client.stop(turn_id))["status"] == "stopped"

    record = (await trial.exported())[turn_id]
    assert str(record["context"]["x"]) == str(record["parts"][0]["args"]) == stored
    await trial.check_every_reader(record)
    await settled(trial.client, turn_id)
