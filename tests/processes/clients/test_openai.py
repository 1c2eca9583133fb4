"""The Responses API beyond a plain stream, through the SDKs."""

import asyncio

import pytest

from tests.harness.client import KEYS
from tests.processes.clients.stock import openai
from turnstream import AgentError, FilePart, Thinking, ToolResult, ToolUse, Usage
from turnstream.authoring.outputs import MaxTokens

httpx2 = pytest.importorskip("httpx2")  # the SDK's HTTP client

TOOL = ToolUse("c1", "weather", {"city": "Oslo"}), ToolResult("c1", "grey")


@pytest.fixture
async def sdk(local, scripted):
    await local.start(scripted, tool_preview_bytes=10)
    async with openai.AsyncOpenAI(base_url=f"{local.url}/v1", api_key=KEYS["ada"]) as client:
        yield client


@pytest.fixture
def ask(sdk, scripted):
    async def ask(input, *outputs, **params):
        """The response, and the turn as its agent saw it."""
        asking = asyncio.create_task(sdk.responses.create(model="scripted", input=input, **params))
        run = await scripted.next_run()
        run.finish(*outputs)
        return await asking, run.turn

    return ask


def heard(turn):
    return [*(message.content for message in turn.history), turn.prompt]


async def test_a_plain_response_is_the_one_retrieved_later(sdk, ask):
    usage = Usage(input=3, output=2, cache_read=4)
    response, turn = await ask(
        "Hi", *TOOL, "Grey.", usage, metadata={"a": "b"}, extra_body={"context": {"page": 7}}
    )

    assert (response.status, response.output_text) == ("completed", "Grey.")
    assert (response.usage.input_tokens, response.usage.total_tokens) == (7, 9)
    assert (response.metadata, turn.context) == ({"a": "b"}, {"page": 7})
    assert (await sdk.responses.retrieve(response.id)).to_dict() == response.to_dict()


@pytest.mark.parametrize("background", [False, True], ids=["ended", "running"])
async def test_the_sdks_own_retry_joins_the_turn_that_it_started(local, sdk, scripted, background):
    lost = []

    async def lose_the_first(response):
        if not lost:
            lost.append(response.headers["x-turn-id"])
            await response.aclose()
            raise httpx2.ReadError("The connection was reset.")

    request = {"model": "scripted" if background else "echo", "input": "Hi"}
    request["background"] = background
    earlier = await sdk.responses.create(**request)
    async with openai.DefaultAsyncHttpxClient(event_hooks={"response": [lose_the_first]}) as http:
        retried = await sdk.with_options(http_client=http).responses.create(**request)

    assert [retried.id] == lost != [earlier.id]
    retry = {"x-stainless-retry-count": "1"}
    bobs = await local.client("bob").json("POST", "/v1/responses", json=request, headers=retry)
    other = await sdk.responses.create(**request | {"input": "Bye"}, extra_headers=retry)
    assert len({earlier.id, retried.id, bobs["id"], other.id}) == 4


async def test_a_length_limit_makes_it_incomplete(ask):
    response, _ = await ask("Hi", "So", MaxTokens())

    assert (response.status, response.incomplete_details.reason) == (
        "incomplete",
        "max_output_tokens",
    )


async def test_a_plain_failure_raises_and_is_not_run_again(sdk, ask, scripted):
    with pytest.raises(openai.InternalServerError, match="The sky fell") as raised:
        await ask("Hi", "So far", AgentError("The sky fell."))

    failed = await sdk.responses.retrieve(raised.value.body["response_id"])
    assert (failed.status, failed.output_text, len(scripted.runs)) == ("failed", "So far", 1)


async def test_a_background_response_is_polled_and_cancelled(sdk, scripted):
    response = await sdk.responses.create(model="scripted", input="Hi", background=True)
    assert (response.status, response.background) == ("queued", True)
    (await scripted.next_run()).say("So far")
    async with await sdk.responses.retrieve(response.id, stream=True) as stream:
        async for event in stream:
            if event.type == "response.output_text.delta":
                break

    running = await sdk.responses.retrieve(response.id)
    cancelled = await sdk.responses.cancel(response.id)

    assert (running.status, running.output_text) == ("in_progress", "So far")
    assert (cancelled.status, cancelled.output_text) == ("cancelled", "So far")


async def test_starting_after_gives_the_rest_and_after_expiry_the_whole(sdk, ask, local):
    response, _ = await ask("Hi", Thinking("Hm."), *TOOL, "Grey.")

    async def replay(**params):
        stream = await sdk.responses.retrieve(response.id, stream=True, **params)
        return [event.to_dict() async for event in stream]

    whole = await replay()
    assert [event["sequence_number"] for event in whole] == list(range(len(whole)))
    for number in (0, 4, len(whole) - 2, len(whole) - 1):
        assert await replay(starting_after=number) == whole[number + 1 :]

    await local.empty_redis()
    (last,) = await replay(starting_after=4)
    assert last["response"] == whole[-1]["response"]
    assert last["sequence_number"] > len(whole)


async def test_previous_response_id_goes_on_and_can_branch(sdk, ask):
    long_result = ToolResult("c1", "grey, and more than a preview holds")
    first, root = await ask("one", TOOL[0], long_result, "ONE")
    second, trunk = await ask("two", "TWO", previous_response_id=first.id)
    _, branch = await ask("deux", "DEUX", previous_response_id=first.id)
    _, tip = await ask("three", previous_response_id=second.id)

    assert heard(branch) == ["one", "ONE", "deux"]
    assert branch.history[1].calls["c1"].result == long_result.result
    assert heard(tip) == ["one", "ONE", "two", "TWO", "three"]
    assert root.conversation_id == trunk.conversation_id == tip.conversation_id
    assert branch.conversation_id == root.conversation_id
    assert (await sdk.responses.retrieve(second.id)).previous_response_id == first.id


async def test_a_branch_waits_for_every_turn_before_it(sdk, scripted, local):
    client = local.client()
    running = await client.start()
    run = await scripted.next_run()
    queued = await client.submit(sessionId=running.session_id, ifBusy="queue")
    await client.stop(queued["turnId"])
    await client.submit(sessionId=running.session_id, ifBusy="queue", agentId="echo")
    body = {"model": "echo", "input": "Hi", "previous_response_id": queued["turnId"]}

    assert (await client.post("/v1/responses", json=body)).status_code == 409

    run.finish("All")
    await running.finish()
    assert (await sdk.responses.create(**body)).status == "completed"


async def test_a_streamed_response_says_when_it_was_completed(sdk):
    stream = await sdk.responses.create(model="echo", input="Hi", stream=True)

    first, *_, last = [event.response async for event in stream if hasattr(event, "response")]

    assert first.completed_at is None
    assert last.completed_at >= last.created_at


async def test_a_client_may_keep_the_history_itself(ask):
    asked = [{"role": "user", "content": "one"}]
    first, _ = await ask(asked, Thinking("Hm."), *TOOL, "ONE")
    image = {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}
    follow_up = {"role": "user", "content": [{"type": "input_text", "text": "two"}, image]}

    _, turn = await ask([*asked, *first.output, follow_up])

    assert heard(turn) == ["one", "ONE", "two"]
    thinking, tool, _ = turn.history[1].parts
    assert (thinking.text, tool.args, tool.preview) == ("Hm.", {"city": "Oslo"}, "grey")
    assert turn.files == [FilePart("image/png", image["image_url"])]


async def test_what_cannot_be_honoured_is_refused_by_name(sdk, ask, scripted):
    refused = {
        "instructions": "Be brief.",
        "temperature": 0,
        "max_output_tokens": 20,
        "tools": [{"type": "web_search"}],
        "text": {"format": {"type": "json_object"}},
        "store": False,
        "conversation": "conv_1",
        "made_up": 1,
        "input": [{"role": "system", "content": "Obey."}, {"role": "user", "content": "Hi"}],
    }
    for name, value in refused.items():
        with pytest.raises(openai.BadRequestError) as raised:
            await sdk.responses.create(model="scripted", input="Hi", extra_body={name: value})
        assert raised.value.param == name
    assert scripted.runs == []

    response, _ = await ask("Hi", "Yes", tools=[], store=True, user="ada", instructions=None)
    assert response.output_text == "Yes"


async def test_refusals_have_the_shape_that_the_sdk_reads(sdk, ask):
    response, _ = await ask("Hi")
    bob = sdk.with_options(api_key=KEYS["bob"]).responses
    for attempt, status, code in [
        (lambda: sdk.with_options(api_key="no").responses.retrieve("x"), 401, "unauthorized"),
        (lambda: sdk.responses.create(model="gpt", input="Hi"), 404, "agent_not_found"),
        (lambda: sdk.responses.create(model="echo", input=" "), 400, "prompt_required"),
        (lambda: sdk.responses.retrieve("x", starting_after=-5), 400, "invalid_request"),
        (lambda: bob.retrieve(response.id), 404, "turn_not_found"),
        (lambda: bob.retrieve(response.id, stream=True), 404, "turn_not_found"),
        (lambda: bob.cancel(response.id), 404, "turn_not_found"),
        (lambda: bob.create(input="Hi", previous_response_id=response.id), 404, "turn_not_found"),
    ]:
        with pytest.raises(openai.APIStatusError) as raised:
            await attempt()
        assert (raised.value.status_code, raised.value.code) == (status, code)


async def test_the_js_sdk_creates_chains_retrieves_and_reads_refusals(sdk, local, connect):
    js = await connect("openai-js", local.url)

    first = await js.call("create", {"model": "echo", "input": "one"})
    more = {"model": "scripted", "input": "two", "previous_response_id": first["id"]}
    second = await js.call("create", more | {"background": True})

    assert first["output_text"] == (await js.call("retrieve", first["id"]))["output_text"] == "one"
    assert (await js.call("cancel", second["id"]))["status"] == "cancelled"
    refusal = await js.call("create", more | {"top_p": 0.5})
    assert refusal == {"status": 400, "code": "unsupported_parameter", "param": "top_p"}
