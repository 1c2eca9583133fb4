"""Bad requests and limits."""

import asyncio

from tests.harness.checks import conversation, one_storage, refusal, settled, speaking
from tests.harness.client import SSE
from turnstream_api import catalog

BAD_BODIES = [
    *((body, "invalid_json") for body in (b"{", b"prompt=hi", b"\xff\xfe\xfd", b"[" * 100_000)),
    (b'{"prompt":"a","context":{"n":NaN}}', "invalid_json"),
    *((body, "prompt_required") for body in (b"", b"{}", b'{"prompt":" "}', b'{"prompt":1}')),
]
BAD_FIELDS = {
    "sessionId": 1,
    "agentId": [],
    "context": "text",
    "ifBusy": "wait",
    "onDisconnect": True,
    "files": [{"mediaType": "text/plain", "url": "notes.txt"}],
}


async def both_ways(client, method, path, headers=None, **options):
    """A refusal, which must not depend on whether a stream was asked for."""
    plain = await client.request(method, path, headers=headers, **options)
    streamed = await client.request(method, path, headers=SSE | (headers or {}), **options)
    assert (plain.status_code, plain.content) == (streamed.status_code, streamed.content)
    assert streamed.headers["content-type"] == "application/json"
    return plain.status_code, plain.json()


async def test_each_refusal_is_the_same_json_with_or_without_the_stream(local, scripted):
    client = await local.start(scripted)
    busy, _ = await speaking(client, scripted)

    async def post(**body):
        return await both_ways(client, "POST", "/turn", json={"prompt": "Hi"} | body)

    for body, code in BAD_BODIES:
        assert await both_ways(client, "POST", "/turn", content=body) == (400, {"error": code})
    for name, value in BAD_FIELDS.items():
        status, body = await post(**{name: value})
        assert (status, body["error"], name in body["message"]) == (400, "invalid_request", True)
    assert await post(sessionId="no") == (404, {"error": "session_not_found", "sessionId": "no"})
    assert await post(agentId="no") == (404, {"error": "agent_not_found"})
    in_progress = {"error": "turn_in_progress", "turnId": busy.turn_id}
    assert await post(sessionId=busy.session_id) == (409, in_progress)
    for path in (
        "/turn/no",
        "/turn/%00",
        f"/turn/{(await client.history(busy.session_id))[0]['id']}",
    ):
        assert await both_ways(client, "GET", path) == (404, {"error": "turn_not_found"})
    resume = f"/turn/{busy.turn_id}?lastEventId=garbage"
    assert await both_ways(client, "GET", resume) == (400, {"error": "invalid_cursor"})
    assert await both_ways(local.client(None), "POST", "/turn") == (401, {"error": "unauthorized"})
    assert await both_ways(client, "GET", "/nowhere") == (404, {"error": "not_found"})
    assert await both_ways(client, "PUT", "/turn") == (405, {"error": "method_not_allowed"})
    assert len((await client.json("GET", "/api/conversations"))["items"]) == 1
    assert len(await client.history(busy.session_id)) == 2


@one_storage
async def test_a_body_or_prompt_over_its_limit_is_refused_with_the_limit(local):
    client = await local.start(max_body_bytes=1000, max_prompt_chars=10)
    _, path = await conversation(client)

    async def chunks():
        for _ in range(3):
            yield b" " * 400

    assert (await client.post("/turn", json={"prompt": "é" * 10})).status_code == 200
    for content in (b" " * 1001, chunks()):
        response = await client.post("/turn", content=content)
        assert refusal(response) == (413, "body_too_large")
        assert "1000 bytes" in response.json()["message"]
    body = {"prompt": "a" * 11, "content": "a" * 11, "role": "user"}
    for route in ("/turn", f"{path}/stream", f"{path}/messages"):
        assert refusal(await client.post(route, json=body)) == (413, "prompt_too_large")


@one_storage
async def test_a_request_with_too_many_pieces_is_refused_with_the_limit(local):
    client = await local.start()
    file, text = {"mediaType": "a/b", "url": "data:,"}, {"type": "text", "text": "a"}
    user, piece = {"role": "user", "content": "a"}, {"type": "input_text", "text": "a"}

    for route, body, limit in [
        ("/turn", {"prompt": "a", "files": [file] * 1001}, "1000"),
        ("/api/chat", {"id": "a", "message": {"role": "user", "parts": [text] * 1001}}, "1000"),
        ("/v1/responses", {"input": [user | {"content": [piece] * 1001}]}, "1000"),
        ("/v1/responses", {"input": [user] * 10_001}, "10000"),
        ("/v1/responses", {"input": "a", "metadata": {"a": "a" * 2**16}}, "65536"),
    ]:
        response = await client.post(route, json=body)
        assert (response.status_code, limit in response.text) == (400, True)


async def test_a_prompt_of_a_million_characters_is_within_the_defaults(local, scripted):
    client = await local.start(scripted)
    stream = await client.start("é" * 10**6)
    run = await scripted.next_run()
    run.finish(run.turn.prompt)
    await stream.finish()
    assert stream.text == "é" * 10**6


@one_storage
async def test_a_reply_over_its_limit_fails_and_keeps_its_start(local, scripted):
    client = await local.start(scripted, max_output_chars=100)
    stream, run = await speaking(client, scripted)

    run.say("a" * 101)

    assert "limit of 100 characters" in (await stream.finish())["errorMessage"]
    assert (await settled(client, stream.turn_id, stream.frames))["content"] == "So far"


@one_storage
async def test_a_turn_over_its_time_fails(local, scripted):
    client = await local.start(scripted, turn_timeout_s=0.2)
    response = await client.post("/turn", json={"prompt": "Hi"})
    assert (response.status_code, response.json()["stopReason"]) == (500, "error")
    assert "limit of 0.2 s" in response.json()["errorMessage"]
    await scripted.runs[0].ended.wait()


async def test_racing_requests_cannot_pass_the_limit_on_an_owners_turns(local, scripted):
    clients = [await local.start(scripted, max_turns_per_owner=3), await local.api()]
    options = {"json": {"prompt": "Hi"}, "headers": {"prefer": "respond-async"}}

    answers = await asyncio.gather(*(clients[n % 2].post("/turn", **options) for n in range(12)))

    answers.sort(key=lambda answer: answer.status_code)
    assert [answer.status_code for answer in answers] == [202] * 3 + [429] * 9
    assert refusal(answers[-1]) == (429, "too_many_turns")
    assert answers[-1].headers["retry-after"] == "1"
    await local.client("bob").submit()
    await clients[0].submit(sessionId=answers[0].json()["sessionId"], ifBusy="interrupt")
    await (await local.api(max_turns_per_owner=0)).submit()


@one_storage
async def test_a_full_queue_refuses_until_it_has_room(local, scripted):
    client = await local.start(scripted, worker_concurrency=1, max_queued=2)
    stream, run = await speaking(client, scripted)
    for _ in range(3):
        headers = {"prefer": "respond-async"}
        response = await client.post("/turn", json={"prompt": "Hi"}, headers=headers)

    assert refusal(response) == (503, "queue_full")
    run.finish()
    await stream.finish()
    (await scripted.next_run()).finish()
    while (await client.post("/turn", json={"prompt": "Hi"}, headers=headers)).is_error:
        await asyncio.sleep(0.02)


@one_storage
async def test_a_turn_is_refused_until_a_worker_has_started(local, monkeypatch):
    monkeypatch.setattr(catalog, "FIRST_WORKER_S", 0)
    client = await local.api()
    assert refusal(await client.post("/turn", json={"prompt": "Hi"})) == (503, "no_worker")
    await local.worker()
    assert (await client.json("POST", "/turn", json={"prompt": "Hi"}))["response"] == "Hi"
