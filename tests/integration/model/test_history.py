import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness.provider import call, calls, delta, fault_in, refuse, say
from turnstream import (
    DataPart,
    FilePart,
    HistoryMessage,
    TextPart,
    ThinkingPart,
    ToolCall,
    ToolPart,
    Turn,
    tool,
)
from turnstream.model import messages, window

PNG = FilePart("image/png", "data:image/png;base64,AAAA")


def look(size: int = 1):
    return "x" * size


async def ask(client, prompt, session_id=None):
    body = {"prompt": prompt} | ({"sessionId": session_id} if session_id else {})
    return (await client.post("/turn", json=body)).json()


async def reply_to(agent, turn):
    return "".join([output async for output in agent(turn) if isinstance(output, str)])


@pytest.mark.parametrize("told", [True, False])
async def test_older_turns_drop_out_with_their_tool_pairs(serve, provider, told):
    provider.window_chars = 4000
    provider.respond = lambda body: (
        say("Seen.") if body["messages"][-1]["role"] == "tool" else call("look", size=400)
    )
    client = await serve(instructions="Look.", tools=[look], context_window=1000 if told else None)

    session_id = None
    for number in range(10):
        answer = await ask(client, f"question {number}", session_id)
        session_id = answer["sessionId"]
        assert answer["response"] == "Seen."

    asked = [m["content"] for m in provider.messages if m["role"] == "user"]
    assert 2 < len(asked) < 10
    assert asked == [f"question {number}" for number in range(10 - len(asked), 10)]
    assert provider.messages[0] == {"role": "system", "content": "Look."}
    assert (len(provider.requests) == 20) is told


async def test_a_message_that_is_too_large_fails_alone(serve, provider):
    provider.window_chars, provider.respond = 4000, lambda body: say("Fine.")
    client = await serve()
    session_id = (await ask(client, "Remember me."))["sessionId"]

    failed = await ask(client, "x" * 10_000, session_id)
    after = await ask(client, "And now?", session_id)

    assert failed["errorMessage"] == "This message is too long for the model's context window."
    assert after["response"] == "Fine."
    assert [m["content"] for m in provider.messages] == ["Remember me.", "Fine.", "And now?"]


async def test_a_result_that_is_too_large_is_cut(serve, provider, settled):
    provider.window_chars = 4000
    provider.script(call("look", size=100_000), say("Long."))
    client = await serve(tools=[look])

    assert (await settled(client, await client.start()))["stopReason"] == "end_turn"
    assert provider.messages[2]["content"].endswith("xxx…[truncated]")


async def test_a_message_that_a_filter_refused_does_not_block_the_next(serve, provider):
    def respond(body):
        blocked = "rude" in json.dumps(body["messages"])
        return refuse(400, code="content_filter") if blocked else say("Fine.")

    provider.respond = respond
    client = await serve()

    failed = await ask(client, "rude")

    assert "content filter" in failed["errorMessage"]
    assert (await ask(client, "polite", failed["sessionId"]))["response"] == "Fine."


SIGNED = {"type": "reasoning.text", "index": 0, "format": "anthropic-claude-v1"}
ENCRYPTED = {"type": "reasoning.encrypted", "data": "opaque", "index": 1}
REASONING = {
    "reasoning_content": ([delta(reasoning_content=text) for text in ("H", "m.")], "Hm."),
    "reasoning": ([delta(reasoning="Hm.")], "Hm."),
    "reasoning_details": (
        [
            delta(reasoning_details=[detail])
            for detail in (
                SIGNED | {"text": "H", "signature": ""},
                SIGNED | {"text": "m."},
                SIGNED | {"signature": "sig"},
                ENCRYPTED,
            )
        ],
        [SIGNED | {"text": "Hm.", "signature": "sig"}, ENCRYPTED],
    ),
}


@pytest.mark.parametrize("field", REASONING)
async def test_a_model_gets_its_reasoning_and_signatures_back(
    local, model, provider, settled, field
):
    chunks, expected = REASONING[field]
    extra = {"google": {"thought_signature": "sealed"}}
    signed = {"id": "c1", "function": {"name": "look", "arguments": "{}"}, "extra_content": extra}
    provider.script(say(*chunks, delta(tool_calls=[signed])), say("Seen."))
    tools = [tool(look, approval=True)]
    client = await local.start(model(tools=tools), model("other", model="other", tools=tools))
    stream = await client.start()
    await stream.until("approval")
    await client.json("POST", f"/turn/{stream.turn_id}/approvals/c1", json={"approved": True})

    await settled(client, stream)
    provider.script(say("Mine."))
    body = {"prompt": "You?", "sessionId": stream.session_id, "agentId": "other"}
    await client.json("POST", "/turn", json=body)

    same_turn, next_turn, other_model = (body["messages"][1] for body in provider.requests[1:])
    assert same_turn == next_turn
    assert (same_turn[field], same_turn["tool_calls"][0]["extra_content"]) == (expected, extra)
    assert set(other_model) == {"role", "content", "tool_calls"}
    assert "sealed" not in json.dumps(other_model) + stream.raw.decode()


async def test_deepseek_gets_reasoning_on_every_message_when_it_has_tools(serve, provider, settled):
    provider.script(calls(("look", {})), say(delta(reasoning_content="Hm."), "Seen."))
    client = await serve(model="deepseek-flash", tools=[look])

    await settled(client, await client.start())

    replies = [m for m in provider.messages if m["role"] == "assistant"]
    assert [message["reasoning_content"] for message in replies] == ["", "Hm."]


async def test_files_reach_the_model_and_none_is_fetched(model, provider):
    provider.script(say("Seen."))
    link, pdf = provider.url + "/a", "data:application/pdf;base64,JVBE"
    csv = base64.b64encode("é,b".encode("utf-16")).decode()
    files = [
        PNG,
        FilePart("image/jpeg", link),
        FilePart("application/pdf", pdf, "a.pdf"),
        FilePart("audio/mpeg", "data:audio/mpeg;base64,SUQz"),
        FilePart("text/csv", f"data:text/csv;base64,{csv}", "a.csv"),
        FilePart("application/pdf", link, "b.pdf"),
        FilePart("image/png", "file:///a.png", "c.png"),
    ]

    await reply_to(model(), Turn("These?", files))

    assert provider.messages[0]["content"] == [
        {"type": "text", "text": "These?"},
        {"type": "image_url", "image_url": {"url": PNG.url}},
        {"type": "image_url", "image_url": {"url": link}},
        {"type": "file", "file": {"filename": "a.pdf", "file_data": pdf}},
        {"type": "input_audio", "input_audio": {"data": "SUQz", "format": "mp3"}},
        {"type": "text", "text": "[The attachment a.csv follows]\né,b"},
        {"type": "text", "text": f"[The attachment b.pdf is at {link}]"},
        {"type": "text", "text": "[The attachment c.png is not available]"},
    ]


async def test_an_earlier_file_that_the_model_refuses_is_left_out(model, provider):
    provider.script(refuse(500, "image input is not supported"), say("Fine."))
    history = [HistoryMessage("user", [PNG]), HistoryMessage("assistant", [TextPart("A cat.")])]

    assert await reply_to(model(), Turn("Sure?", history=history)) == "Fine."
    first, second = (body["messages"][0]["content"] for body in provider.requests)
    assert (first[0]["type"], second) == ("image_url", "[The attachment image/png is left out]")


texts = st.sampled_from(["", " \n", "hi", "é" * 900])
ids = st.sampled_from(["a", "b", "functions.f:0", "", "x" * 90])
tool_parts = st.builds(
    ToolPart, ids, st.text(max_size=80), st.sampled_from([{}, {"a": 1}, "{", None])
)
reply_parts = st.one_of(
    st.builds(TextPart, texts),
    st.builds(ThinkingPart, texts),
    tool_parts,
    st.just(DataPart("d", 1)),
)
memos = st.sampled_from([None, "own", {"type": "model", "model": "m", "first": True, "id": "a"}])
records = st.builds(ToolCall, st.booleans(), st.none(), st.none() | texts, memos)
any_message = st.builds(
    HistoryMessage, st.just("user"), st.lists(st.builds(TextPart, texts) | st.just(PNG), max_size=2)
) | st.builds(
    HistoryMessage,
    st.just("assistant"),
    st.lists(reply_parts, max_size=6),
    st.dictionaries(ids, records),
)


@given(st.lists(any_message, max_size=8), st.integers(-10, 3000), st.booleans())
def test_any_history_is_accepted_in_any_window(history, budget, simple):
    dialect = messages.Dialect("m")
    exchanges = messages.of_history(history, dialect, simple=simple)

    kept = window.fit(exchanges, [messages.of_user("Now?", [], dialect)], budget)

    assert fault_in(messages.join("Be brief.", kept)) is None
    assert len(kept) == 1 or sum(map(window.tokens, kept)) <= budget
