"""What providers send, and how their streams break."""

import asyncio
import json
import time
from email.utils import formatdate

import pytest
from aiohttp import web

from tests.harness.client import parts_of
from tests.harness.processes import eventually, free_port
from tests.harness.provider import DONE, RESET, delta, refuse, say, usage
from turnstream import ModelAgent, Turn

SECRET = "sk-very-secret-key"


def sse(*chunks, end=b"\n\n", prefix=b"data: "):
    return b"".join(prefix + json.dumps(chunk).encode() + end for chunk in chunks)


@pytest.mark.parametrize(
    "ending",
    [
        [],
        [RESET],
        [{"error": {"message": SECRET}}, DONE],
        [{"error": {"message": SECRET, "code": 503}, **delta("error")}, DONE],
        [b'error: {"message":"no slot"}\n\n'],
        [delta("insufficient_system_resource"), DONE],
        [delta("content_filter"), DONE],
        [b'data: {"choices":[{"delta":{"cont'],
        [b"data: <html>\n\n", DONE],
    ],
    ids=["end", "reset", "error", "openrouter", "llama.cpp", "deepseek", "filter", "cut", "junk"],
)
async def test_a_broken_stream_fails_and_keeps_its_text(serve, provider, settled, ending):
    seen = asyncio.Event()
    provider.script([delta(content="So far"), seen, *ending])
    client = await serve()
    stream = await client.start()
    await stream.until("text")
    seen.set()

    end = await settled(client, stream)

    assert (end["stopReason"], stream.text) == ("error", "So far")
    assert SECRET.encode() not in stream.raw
    assert len(provider.requests) == 2
    assert provider.messages[1] == {"role": "assistant", "content": "So far"}


@pytest.mark.parametrize(
    "ending",
    [[delta("stop")], [DONE], [DONE, asyncio.Event()], [b"data: [DONE]"]],
    ids=["finish reason", "done", "socket left open", "no line end"],
)
async def test_either_mark_of_the_end_is_enough(serve, provider, settled, ending):
    provider.script([delta(content="Whole"), *ending])
    client = await serve()
    stream = await client.start()

    assert ((await settled(client, stream))["stopReason"], stream.text) == ("end_turn", "Whole")


@pytest.mark.parametrize("filler", [b": OPENROUTER PROCESSING\n\n", sse(delta(content=""))])
async def test_keep_alives_do_not_hold_off_the_idle_limit(serve, provider, settled, filler):
    async def keep_alive():
        while True:
            await asyncio.sleep(0.02)
            yield filler

    provider.script([*(delta(content=letter) for letter in "abcde"), keep_alive()])
    client = await serve(idle_timeout_s=1.5)
    stream = await client.start()

    end = await settled(client, stream)

    assert (end["errorMessage"], stream.text) == ("The model produced nothing for 1.5 s.", "abcde")


async def test_a_slow_consumer_is_not_an_idle_model(model, provider):
    more = asyncio.Event()
    provider.script(say("a", more, "b"))
    outputs = model(idle_timeout_s=1)(Turn("go"))

    assert await anext(outputs) == "a"
    await asyncio.sleep(1.4)
    more.set()

    assert [output async for output in outputs if isinstance(output, str)] == ["b"]


@pytest.mark.parametrize(("status", "as_date"), [(429, False), (503, True)])
async def test_retry_after_is_waited_for(serve, provider, status, as_date):
    times = []

    def respond(body):
        times.append(time.time())
        after = formatdate(times[0] + 3, usegmt=True) if as_date else "2"
        return say("Now.") if times[1:] else refuse(status, headers={"retry-after": after})

    provider.respond = respond
    stream = await (await serve()).start()

    assert ((await stream.finish())["stopReason"], stream.text) == ("end_turn", "Now.")
    assert times[1] - times[0] >= 1.95


async def test_a_wait_to_retry_can_be_stopped(serve, provider, settled, caplog):
    provider.script(refuse(429, headers={"retry-after": "100"}))
    client = await serve()
    stream = await client.start()
    await eventually(lambda: "Trying again in 100.0 s" in caplog.text)

    await client.stop(stream.turn_id)

    assert (await settled(client, stream))["stopReason"] == "aborted"


@pytest.mark.parametrize("after", ["86400", formatdate(time.time() + 86400, usegmt=True)], ids="sd")
async def test_a_retry_after_of_a_day_fails_at_once(serve, provider, settled, after):
    provider.script(refuse(429, headers={"retry-after": after}))
    client = await serve()

    end = await settled(client, await client.start())

    assert "limiting requests" in end["errorMessage"]


async def test_failures_before_any_output_are_retried_up_to_a_limit(serve, provider, monkeypatch):
    monkeypatch.setattr("turnstream.model.request.FIRST_WAIT_S", 0.001)
    provider.script([RESET], [{"error": "busy"}], refuse(502), say("At last."))
    provider.respond = lambda body: refuse(500)
    client = await serve()

    first = await client.post("/turn", json={"prompt": "go"})
    second = await client.post("/turn", json={"prompt": "go"})

    assert first.json()["response"] == "At last."
    assert second.json()["errorMessage"] == "The model endpoint failed with status 500."
    assert len(provider.requests) == 8


@pytest.mark.parametrize("silent_from", [0, 1])
async def test_a_stop_closes_the_socket_of_a_silent_provider(serve, provider, settled, silent_from):
    provider.script([*[delta(content="a")][:silent_from], asyncio.Event()])
    client = await serve()
    stream = await client.start()
    await eventually(lambda: provider.open)

    await client.stop(stream.turn_id)

    assert (await settled(client, stream))["stopReason"] == "aborted"


CACHED = {"input": 6, "output": 5, "cacheRead": 4, "cacheWrite": 0, "total": 15}
DETAILS = usage(10, 5, prompt_tokens_details={"cached_tokens": 4, "audio_tokens": None})
HIT = usage(10, 5, prompt_cache_hit_tokens=4, prompt_cache_miss_tokens=6)["usage"]
FILTER = {"index": 0, "finish_reason": None, "content_filter_results": {}}
TEXT = [delta(content="Hel"), delta(content="lo")]
DIALECTS = {
    "azure": sse(
        {"choices": [], "prompt_filter_results": []},
        delta(reasoning="Hm."),
        *TEXT,
        {"choices": [FILTER]},
        delta("stop"),
        {"choices": [FILTER]},
        DETAILS,
        end=b"\r\n\r\n",
    ),
    "deepseek": sse(
        delta(content=None, reasoning_content="Hm."),
        delta(content="Hello", reasoning_content=None),
        delta("stop", content="") | {"usage": HIT},
    ),
    "vllm": sse(
        delta(reasoning="H", reasoning_content="H", tool_calls=[])
        | {"usage": usage(10, 1)["usage"]},
        delta(reasoning="m.", reasoning_content="m."),
        *TEXT,
        delta("stop"),
        DETAILS,
    ),
    "llama.cpp": sse(
        delta(role="assistant", content=None),
        delta(reasoning_content="Hm."),
        *TEXT,
        delta("stop"),
        DETAILS | {"timings": {"prompt_ms": 1.5}},
    ),
    "ollama": sse(
        delta(content="", reasoning="Hm."), *TEXT, delta("stop"), DETAILS, prefix=b"data:"
    ),
    "openrouter": b": OPENROUTER PROCESSING\n\n"
    + sse(
        delta(reasoning="Hm.", reasoning_details=[{"type": "reasoning.text", "text": "Hm."}]),
        delta(content="Hello", reasoning=None, reasoning_details=[]),
        delta("stop"),
        delta(content="") | {"usage": DETAILS["usage"] | {"cost": 0.001}},
    ),
}


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_text_thinking_and_usage_are_exact(serve, provider, dialect):
    provider.script([DIALECTS[dialect], DONE])
    stream = await (await serve()).start()

    assert (await stream.finish())["usage"] == CACHED
    assert parts_of(stream.frames) == [
        {"type": "thinking", "text": "Hm."},
        {"type": "text", "text": "Hello"},
    ]


async def test_awkward_text_arrives_whole(serve, provider, settled):
    raw = json.dumps(delta(content="é\u2028\r\ndata: [DONE]"), ensure_ascii=False).encode()
    by_byte = [bytes([byte]) for byte in b"data: " + raw + b"\n\n"]
    provider.script(say("\ud83d", "\ude00", "\0", "\udc00", *by_byte))
    client = await serve()
    stream = await client.start()

    await settled(client, stream)

    assert stream.text == "😀\ufffd\ufffdé\u2028\r\ndata: [DONE]"


async def test_a_length_limit_ends_the_turn_with_max_tokens(serve, provider):
    half = delta(tool_calls=[{"index": 0, "id": "a", "function": {"name": "x", "arguments": "{"}}])
    provider.script(say("Cut", half, finish="length"))
    stream = await (await serve()).start()

    assert (await stream.finish())["stopReason"] == "max_tokens"
    assert parts_of(stream.frames) == [{"type": "text", "text": "Cut"}]


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (404, '{"error":{"message":"model \'m\' not found"}}', "no model of that name"),
        (404, '{"error":{"message":"The model `m` does not exist."}}', "no model of that name"),
        (404, '{"error":{"code":"DeploymentNotFound"}}', "no model of that name"),
        (400, '{"error":{"message":"m is not a valid model ID"}}', "no model of that name"),
        (400, '{"error":{"message":"Model Not Exist"}}', "no model of that name"),
        (404, "404 page not found", "base URL"),
        (200, "<html>\n<p>Welcome</p></html>", "base URL"),
        (401, f"Incorrect API key provided: {SECRET}", "API key"),
        (429, '{"error":{"code":"insufficient_quota"}}', "no credit"),
        (400, '{"error":{"message":"m does not support tools"}}', "does not support tools"),
    ],
)
async def test_a_wrong_set_up_is_named_and_nothing_leaks(
    serve, provider, caplog, status, body, cause
):
    provider.script(web.Response(status=status, text=body))
    stream = await (await serve(api_key=SECRET)).start()

    message = (await stream.finish())["errorMessage"]

    assert cause in message
    assert not any(secret in message for secret in (SECRET, "127.0.0.1", body))
    assert len(provider.requests) == 1
    assert provider.url in caplog.text
    assert SECRET not in caplog.text


async def test_a_server_that_is_not_there_is_named(serve):
    client = await serve(base_url=f"http://127.0.0.1:{free_port()}/v1", retries=0)

    assert "could not be reached" in (await (await client.start()).finish())["errorMessage"]


async def test_the_key_in_the_settings_goes_only_to_the_url_in_the_settings(local, provider):
    provider.respond = lambda body: say("Hi")
    elsewhere = ModelAgent("own", base_url=provider.url + "/chat/completions")
    options = {"model": "m", "openai_base_url": provider.url + "/", "openai_api_key": SECRET}
    client = await local.start(ModelAgent("plain"), elsewhere, **options)

    for name in "plain", "own":
        await client.json("POST", "/turn", json={"prompt": "go", "agentId": name})

    assert [h.get("authorization") for h in provider.headers] == [f"Bearer {SECRET}", None]


async def test_parameters_headers_and_an_azure_query_are_sent(serve, provider):
    provider.script(say("Hi"))
    client = await serve(
        base_url=provider.url + "?api-version=2024-10-21",
        api_key=SECRET + "\n",
        params={"temperature": 0, "stream_options": None},
        headers={"X-Title": "Shop"},
    )

    await client.json("POST", "/turn", json={"prompt": "go"})

    messages = [{"role": "user", "content": "go"}]
    assert provider.requests == [
        {"model": "m", "messages": messages, "stream": True, "temperature": 0}
    ]
    assert provider.targets == ["/v1/chat/completions?api-version=2024-10-21"]
    sent = [provider.headers[0].get(name) for name in ("api-key", "x-title", "authorization")]
    assert sent == [SECRET, "Shop", None]


@pytest.mark.parametrize(
    "options", [{"base_url": "localhost:11434"}, {"headers": {"a": "b\r\nc: d"}}, {"max_steps": 0}]
)
async def test_a_wrong_option_is_refused_when_the_agent_is_made(model, options):
    with pytest.raises(ValueError, match=r"base_url|header|max_steps"):
        model(**options)
