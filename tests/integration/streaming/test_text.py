"""Text that is hard to carry."""

import asyncio
import html
import json

from tests.harness.checks import contents, settled
from tests.harness.provider import Provider, say
from turnstream import Data, ModelAgent, ToolResult, ToolUse

FIELDS = '\n\nevent: done\ndata: {"type":"done"}\nid: 9-9\n\n: keepalive\n'
DELTAS = [
    "a\0b",
    "\ud83d",
    "\ude00",
    "\udc00",
    "c\ud83d",
    "d",
    "\u2028\u2029\x85",
    "\r\r\n\t",
    FIELDS,
    "é",
]
TEXT = f"a\ufffdb😀\ufffdc\ufffdd\u2028\u2029\x85\r\r\n\t{FIELDS}é"


async def test_live_resumed_and_stored_text_agree(local, scripted):
    client, other = await local.start(scripted), await local.api()
    live = await client.start()
    tokens = await other.open("GET", f"/api/conversations/{live.session_id}/stream")
    run = await scripted.next_run()
    for delta in DELTAS:
        run.say(delta)
        if delta != "\ud83d":  # it waits for its other half
            await live.until("text")
    odd = "\0\ud800" + FIELDS
    run.finish(ToolUse(odd, odd, {odd: odd}), ToolResult(odd, odd), Data(odd, odd))

    await live.finish()
    resumed = await other.follow(live.turn_id, live.frames[2].id)
    await resumed.finish()

    assert live.text == TEXT == (await tokens.finish())["content"]
    assert "".join(frame.data.get("token", "") for frame in tokens.frames) == TEXT
    assert len(live.raw.decode().splitlines()) == 4 * len(live.frames) == 4 * (len(DELTAS) + 4)
    message = await settled(client, live.turn_id, live.frames, live.frames[:3] + resumed.frames)
    assert message["content"] == TEXT


async def bytewise(data):
    for byte in data:
        yield bytes([byte])
        await asyncio.sleep(0.001)


async def test_a_reply_that_a_provider_sends_a_byte_at_a_time_is_whole(local):
    text = f"é😀\u2028\r{FIELDS}€"
    chunk = json.dumps({"choices": [{"delta": {"content": text}}]}, ensure_ascii=False)
    async with Provider() as provider:
        provider.script(say(bytewise(f"data: {chunk}\n\n".encode())))
        client = await local.start(ModelAgent("model"), model="m", openai_base_url=provider.url)

        stream = await client.start()
        await stream.finish()

    assert [frame.event for frame in stream.frames] == ["turn", "text", "done"]
    assert (await settled(client, stream.turn_id, stream.frames))["content"] == text


async def test_a_prompt_sent_a_byte_at_a_time_is_stored_clean(local, scripted):
    client = await local.start(scripted)
    odd = json.dumps("\0\ud800")
    body = f'{{"prompt": "é😀\u2028{odd[1:]}, "context": {{{odd}: {odd}}}}}'.encode()

    await client.open("POST", "/turn", content=bytewise(body))

    turn = (await scripted.next_run()).turn
    assert (turn.prompt, turn.context) == (
        "é😀\u2028\ufffd\ufffd",
        {"\ufffd\ufffd": "\ufffd\ufffd"},
    )
    assert (await contents(client, turn.conversation_id))[0] == turn.prompt


class Markup(str):
    """As in template libraries: it escapes what is added to it, and `str` leaves it as it is."""

    def __add__(self, other):
        return Markup("".join([self, html.escape(other)]))

    def __str__(self):
        return self


async def test_a_subclass_of_str_is_plain_text(local, scripted):
    client = await local.start(scripted)
    stream = await client.start()

    (await scripted.next_run()).finish(Markup(""), Markup("a"), "<", Markup("b"))

    await stream.finish()
    assert stream.text == (await settled(client, stream.turn_id, stream.frames))["content"] == "a<b"


async def test_long_text_comes_in_pieces_that_cut_no_word_they_need_not(local, scripted):
    client = await local.start(scripted)
    stream = await client.start()
    words, long = ["a" * 999 + " "] * 50 + ["aa " * 20_000], "é" * 40_000

    (await scripted.next_run()).finish(*words, long)

    await stream.finish()
    deltas = [frame.data["delta"] for frame in stream.frames if frame.event == "text"]
    assert "".join(deltas) == "".join(words) + long
    assert max(map(len, deltas)) == 16_384
    assert all(delta.endswith(" ") for delta in deltas if "a" in delta)
