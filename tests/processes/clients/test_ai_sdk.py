"""What `useChat` can do beyond a plain send, on both versions and both transports."""

import base64
import copy

import httpx
import pytest

from tests.harness.processes import eventually
from tests.processes.clients.stock import AI_SDK
from turnstream import Data, FilePart, Thinking, ToolResult, ToolUse
from turnstream.authoring.outputs import AskApproval

IMAGE = {"type": "file", "mediaType": "image/png", "url": "data:image/png;base64,AAAA"}


@pytest.fixture(params=AI_SDK)
async def chat(request, local, scripted, connect):
    await local.start(scripted)
    return await connect(request.param, local.url)


async def reply(chat, scripted, *outputs):
    run = await scripted.next_run()
    run.finish(*outputs)
    assert (await chat.settled()).get("error") is None
    return run.turn


def heard(turn):
    return [*(message.content for message in turn.history), turn.prompt]


def shape(messages):
    """Without the keys that only a stream, or only one version, gives a part."""
    blank = {"id": None, "approval": None}
    return [
        message | {"parts": [{"state": "done"} | part | blank for part in message["parts"]]}
        for message in messages
    ]


async def with_files_inline(messages):
    """A file that was sent as a `data:` URL comes back as a link to the same bytes."""
    messages = copy.deepcopy(messages)
    for part in (part for message in messages for part in message["parts"]):
        if part["type"] == "file" and "/api/files/" in part["url"]:
            async with httpx.AsyncClient(trust_env=False) as reader:
                data = base64.b64encode((await reader.get(part["url"])).content).decode()
            part["url"] = f"data:{part['mediaType']};base64,{data}"
    return messages


async def assert_reload_changes_nothing(chat):
    live = await chat.settled()
    await chat.reload()
    reloaded = await chat.now()
    assert shape(await with_files_inline(reloaded["messages"])) == shape(live["messages"])
    await chat.resume()
    assert shape((await chat.settled())["messages"]) == shape(reloaded["messages"])


async def test_every_kind_of_part_is_the_same_live_and_from_history(chat, scripted):
    await chat.send("What is this?", {"files": [IMAGE]}, {"body": {"page": 7}})
    turn = await reply(
        chat,
        scripted,
        Thinking("Hm."),
        ToolUse("c1", "look", {"zoom": 2}),
        ToolUse("c2", "ask", {}),
        ToolResult("c2", "Nobody is in.", is_error=True),
        ToolResult("c1", {"animal": "cat"}),
        Data("source", {"page": 1}),
        "A cat.\u2028data: [DONE]\n\n",
    )

    now = await chat.now()
    _, look, ask, source, text = now["messages"][1]["parts"]
    assert (look["output"], ask["errorText"]) == ({"animal": "cat"}, "Nobody is in.")
    assert source == {"type": "data-source", "data": {"page": 1}}
    assert text["text"] == "A cat.\u2028data: [DONE]\n\n"
    assert now["toolsToRun"] == []
    assert (turn.files, turn.context) == ([FilePart("image/png", IMAGE["url"])], {"page": 7})
    await assert_reload_changes_nothing(chat)


async def test_an_edit_and_a_regenerate_replace_what_came_after(chat, scripted):
    for prompt in ("one", "two", "three"):
        await chat.send(prompt)
        await reply(chat, scripted, prompt.upper())
    messages = (await chat.now())["messages"]

    await chat.regenerate()
    assert heard(await reply(chat, scripted, "3")) == ["one", "ONE", "two", "TWO", "three"]
    await chat.send("deux", {"messageId": messages[2]["id"]})
    assert heard(await reply(chat, scripted, "DEUX")) == ["one", "ONE", "deux"]
    await assert_reload_changes_nothing(chat)
    await chat.regenerate({"messageId": messages[1]["id"]})
    assert heard(await reply(chat, scripted, "1")) == ["one"]
    await assert_reload_changes_nothing(chat)


async def test_a_send_after_the_clients_own_stop_ends_the_turn_it_left(chat, scripted):
    await chat.send("one")
    first = await scripted.next_run()
    first.say("So far")
    await chat.shows("So far")
    await chat.disconnect()

    await chat.send("two")

    assert heard(await reply(chat, scripted, "Yes")) == ["one", "So far", "two"]


async def test_resuming_a_new_chat_does_nothing(chat):
    await chat.resume()

    now = await chat.settled()
    assert (now["status"], now["messages"]) == ("ready", [])


async def test_approvals_are_answered_even_after_the_log_is_gone(chat, scripted, local):
    await chat.send("Pay both")
    calls = [ToolUse(name, "pay", {"to": name}) for name in ("ann", "ben")]
    await reply(chat, scripted, "Asking.", *calls, AskApproval("ann"), AskApproval("ben"))
    parts = (await chat.now())["messages"][1]["parts"]
    assert [part["state"] for part in parts[1:]] == ["approval-requested"] * 2
    await assert_reload_changes_nothing(chat)
    await local.empty_redis()

    await chat.approve("ann", True)
    await chat.approve("ben", False)
    run = await scripted.next_run()
    if run.turn.calls["ben"].approved is None:  # it began between the two answers
        run.finish(AskApproval("ben"))
        run = await scripted.next_run()
    run.finish(ToolResult("ann", "paid"), ToolResult("ben", "Denied.", is_error=True), "Paid one.")

    async def complete():
        message = (await chat.now())["messages"][-1]
        return message["metadata"]["status"] == "complete" and message["parts"]

    _, ann, ben, text = await eventually(complete)
    assert {name: call.approved for name, call in run.turn.calls.items()} == {
        "ann": True,
        "ben": False,
    }
    assert (ann["output"], ben["state"], text["text"]) == ("paid", "output-denied", "Paid one.")
    await assert_reload_changes_nothing(chat)


async def test_a_stopped_turn_offers_no_approval(chat, scripted, local):
    await chat.send("Pay")
    await reply(chat, scripted, ToolUse("ann", "pay", {}), AskApproval("ann"))

    await local.client().stop((await chat.now())["messages"][1]["id"])

    await chat.reload()
    (call,) = (await chat.now())["messages"][1]["parts"]
    assert call["state"] == "output-error" and "lapsed" in call["errorText"]
    await assert_reload_changes_nothing(chat)
