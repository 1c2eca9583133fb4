"""Conversations as trees: an edit or a regenerate adds a branch, and deletes nothing."""

import asyncio
import random

import pytest
import sqlalchemy as sa

from tests.harness.checks import contents, conversation, refusal, settled, speaking
from turnstream import AgentError, agent
from turnstream.store import messages, schema, tree

LINK = {"mediaType": "image/png", "url": "https://example.com/a.png"}


@agent
async def recites(turn):
    """Says all that it was told, so a reply shows which branch its agent saw."""
    yield "|".join([*(m.content for m in turn.history if m.role == "user"), turn.prompt])


async def say(client, prompt=None, **body):
    """Run a turn to its end, and return its message."""
    response = await client.post("/turn", json={"prompt": prompt, **body})
    assert "x-turn-id" in response.headers, response.text
    return await client.message(response.headers["x-turn-id"])


async def switch(client, message):
    path = f"/api/conversations/{message['conversationId']}"
    return (await client.json("PATCH", path, json={"headId": message["id"]}))["headId"]


async def count_messages(local):
    query = sa.select(sa.func.count()).select_from(schema.messages)
    return await local.backend.db.run(lambda db: db.scalar(query))


async def test_a_regenerate_that_fails_keeps_the_good_answer(local, scripted):
    client = await local.start(scripted)
    stream, run = await speaking(client, scripted, "Good")
    run.finish()
    await stream.finish()

    again = await client.start(None, replaces=stream.turn_id)
    (await scripted.next_run()).say(AgentError("Refused."))
    await again.finish()

    prompt, failed = await client.history(stream.session_id)
    assert (failed["status"], failed["parentId"]) == ("failed", prompt["id"])
    assert failed["siblingIds"] == [stream.turn_id, again.turn_id]
    assert not {"siblingIds", "parentId"} & prompt.keys()
    assert await switch(client, await client.message(stream.turn_id)) == stream.turn_id
    assert await contents(client, stream.session_id) == ["go", "Good"]


async def test_a_regenerate_from_a_stale_page_keeps_the_newer_exchange(local):
    client = await local.start(recites)
    first = await say(client, "a")
    newer = await say(client, "b", sessionId=first["conversationId"])

    again = await say(client, replaces=first["id"])

    assert await contents(client, again["conversationId"]) == ["a", "a"]
    assert await switch(client, first) == newer["id"]
    assert await contents(client, again["conversationId"]) == ["a", "a", "b", "a|b"]


async def test_an_edit_keeps_its_files_unless_it_names_others(local):
    client = await local.start(recites)
    first = await say(client, "a", files=[LINK])

    await say(client, "b", replaces=first["parentId"])
    kept, _ = await client.history(first["conversationId"])
    await say(client, "c", replaces=kept["id"], files=[])
    bare, reply = await client.history(first["conversationId"])

    assert kept["parts"] == [{"type": "text", "text": "b"}, {"type": "file", **LINK}]
    assert (bare["parts"], reply["content"]) == ([{"type": "text", "text": "c"}], "c")
    assert bare["siblingIds"] == [first["parentId"], kept["id"], bare["id"]]


async def test_a_regenerate_asks_the_same_agent_with_the_same_context(local, scripted):
    client = await local.start(recites, scripted)
    first = await say(client, "a")
    body = {"sessionId": first["conversationId"], "agentId": "scripted", "context": {"n": 1}}
    stream, run = await speaking(client, scripted, **body)
    run.finish()
    await stream.finish()

    for context, expected in [(None, {"n": 1}), ({"n": 2}, {"n": 2})]:
        await client.submit(None, replaces=stream.turn_id, context=context, ifBusy="interrupt")
        assert (await scripted.next_run()).turn.context == expected


async def test_a_refused_edit_changes_nothing(local, scripted):
    client = await local.start(scripted, max_turns_per_owner=1)
    first = await say(client, "a", agentId="echo")
    prompt_id, other = first["parentId"], (await conversation(client))[0]
    before = await client.history(first["conversationId"])
    await speaking(client, scripted)
    stored = await count_messages(local)

    for who, body, expected in [
        (client, {"replaces": prompt_id, "prompt": "b"}, (429, "too_many_turns")),
        (client, {"replaces": prompt_id, "prompt": "b", "agentId": "x"}, (404, "agent_not_found")),
        (client, {"replaces": prompt_id}, (400, "prompt_required")),
        (client, {"replaces": prompt_id, "prompt": " "}, (400, "prompt_required")),
        (client, {"replaces": first["id"], "prompt": "b"}, (400, "invalid_request")),
        (client, {"replaces": first["id"], "files": [LINK]}, (400, "invalid_request")),
        (client, {"replaces": 5}, (400, "invalid_request")),
        (client, {"replaces": "unknown"}, (404, "message_not_found")),
        (client, {"replaces": first["id"], "sessionId": other}, (404, "message_not_found")),
        (local.client("bob"), {"replaces": first["id"]}, (404, "message_not_found")),
    ]:
        assert refusal(await who.post("/turn", json=body)) == expected, body

    assert await client.history(first["conversationId"]) == before
    assert await count_messages(local) == stored


async def test_only_a_message_of_the_conversation_can_be_its_head(local):
    client = await local.start()
    mine, other = await say(client, "a"), await say(client, "b")
    path = f"/api/conversations/{mine['conversationId']}"

    for who, head, expected in [
        (client, other["id"], (404, "message_not_found")),
        (client, "", (404, "message_not_found")),
        (client, None, (400, "invalid_request")),
        (local.client("bob"), mine["id"], (404, "session_not_found")),
    ]:
        assert refusal(await who.patch(path, json={"headId": head, "title": "New"})) == expected

    unchanged = await client.json("GET", path)
    assert (unchanged["headId"], unchanged["title"]) == (mine["id"], "a")


async def test_regenerating_a_running_reply_follows_if_busy(local, scripted):
    client = await local.start(scripted)
    stream, _ = await speaking(client, scripted, "Half")

    busy = await client.post("/turn", json={"replaces": stream.turn_id})
    again = await client.start(None, replaces=stream.turn_id, ifBusy="interrupt")
    (await scripted.next_run()).finish("Whole")

    assert refusal(busy) == (409, "turn_in_progress")
    assert (await stream.finish())["stopReason"] == "aborted"
    assert (await again.finish())["stopReason"] == "end_turn"
    assert (await settled(client, stream.turn_id, stream.frames))["content"] == "Half [stopped]"


async def test_copies_of_an_edit_add_one_branch(local):
    client = await local.start(recites)
    first, key = await say(client, "a"), {"idempotency-key": "k"}

    copies = [client.submit("b", replaces=first["parentId"], headers=key) for _ in range(5)]

    assert len({started["turnId"] for started in await asyncio.gather(*copies)}) == 1
    assert await count_messages(local) == 4


async def test_responses_that_go_on_from_one_run_side_by_side_and_copy_nothing(local, scripted):
    client = await local.start(scripted)
    first = await client.json("POST", "/v1/responses", json={"model": "echo", "input": "a"})
    body = {"model": "scripted", "previous_response_id": first["id"], "background": True}

    made = [await client.json("POST", "/v1/responses", json=body | {"input": p}) for p in "bcd"]
    runs = [await scripted.next_run() for _ in made]
    resent = await client.json(
        "POST",
        "/v1/responses",
        json=body | {"input": "b"},
        headers={"x-stainless-retry-count": "1"},
    )

    assert [[m.content for m in run.turn.history] for run in runs] == [["a", "a"]] * 3
    assert len({run.turn.conversation_id for run in runs}) == 1
    assert (resent["id"], await count_messages(local)) == (made[0]["id"], 8)


async def test_queued_turns_keep_their_order_when_some_of_them_stop(local, scripted):
    client = await local.start(scripted)
    stream, run = await speaking(client, scripted)
    body = {"sessionId": stream.session_id, "ifBusy": "queue"}
    queued = [(await client.submit(prompt, **body))["turnId"] for prompt in "abcde"]

    await asyncio.gather(*(client.stop(queued[n]) for n in (0, 2, 4)))
    await client.submit("f", **body)

    for prompt in "bdf":
        assert scripted.runs[-1] is run
        run.finish()
        run = await scripted.next_run()
        assert run.turn.prompt == prompt


async def test_removing_after_a_message_removes_every_branch_through_it_alone(local):
    client = await local.start(recites)
    first = await say(client, "a")
    here = first["conversationId"]
    later = await say(client, "b", sessionId=here)
    await say(client, "c", replaces=later["parentId"])
    beside = await say(client, replaces=first["id"])

    await client.delete(f"/api/conversations/{here}/messages/after/{first['id']}")

    assert (await client.history(here))[-1]["id"] == beside["id"]
    assert (await switch(client, first), await count_messages(local)) == (first["id"], 3)


async def test_a_page_ends_at_a_number_of_bytes_and_its_cursor_goes_on(local, monkeypatch):
    monkeypatch.setattr(messages, "PAGE_BYTES", 2500)
    client = await local.start()
    here, path = await conversation(client)
    sent = [str(number) * size for number, size in enumerate([9000, 1000, 1000, 1000, 9000, 1])]
    for text in sent:
        await client.json("POST", f"{path}/messages", json={"role": "user", "content": text})

    for route in (f"{path}/messages", f"/api/chat/{here}/messages"):
        pages = [await client.json("GET", route)]
        while pages[-1]["hasMore"]:
            pages.append(
                await client.json("GET", route, params={"cursor": pages[-1]["nextCursor"]})
            )
        assert [len(page["items"]) for page in pages] == [2, 3, 1]
        assert sorted(m["parts"][0]["text"] for page in pages for m in page["items"]) == sent


async def test_a_message_lists_its_newest_versions_and_itself(local, monkeypatch):
    monkeypatch.setattr(tree, "MAX_SIBLINGS", 2)
    client = await local.start(recites)
    ids = [(await say(client, "a"))["id"]]
    for _ in range(3):
        ids.append((await say(client, replaces=ids[0]))["id"])

    assert (await client.message(ids[0]))["siblingIds"] == [ids[0], *ids[2:]]


@pytest.mark.parametrize("seed", range(2))
async def test_any_edits_regenerates_and_switches_agree_with_a_tree_in_memory(local, seed):
    client, rng = await local.start(recites), random.Random(seed)
    here, _ = await conversation(client)
    parents, prompts, head = {}, {}, None

    def branch(id):
        return [*branch(parents[id]), id] if id else []

    for number in range(20):
        chosen, text = rng.choice([None, *parents]), f"p{number}"
        if chosen and rng.random() < 0.3:
            head = [id for id in parents if chosen in branch(id)][-1]
            assert await switch(client, {"conversationId": here, "id": chosen}) == head
        else:
            chosen = chosen if rng.random() < 0.6 else None
            text = text if chosen is None or chosen in prompts else None
            reply = await say(client, text, sessionId=here, replaces=chosen)
            parent = parents[chosen] if chosen else head
            if text:
                parents[reply["parentId"]], prompts[reply["parentId"]] = parent, text
                parent = reply["parentId"]
            parents[head := reply["id"]] = parent
            assert reply["content"].split("|") == [prompts[m] for m in branch(head) if m in prompts]

        listed = await client.history(here)
        assert [message["id"] for message in listed] == branch(head)
        for message in listed:
            versions = [id for id in parents if parents[id] == parents[message["id"]]]
            assert message.get("siblingIds") == (versions if len(versions) > 1 else None)
    assert await count_messages(local) == len(parents)


async def test_a_chat_edited_back_to_its_first_text_regenerates_that_text(local):
    client, chat = await local.start(recites), {"id": "chat", "trigger": "submit-message"}
    for text, edited in [("a", None), ("b", "u"), ("a", "u")]:
        message = {"id": "u", "role": "user", "parts": [{"type": "text", "text": text}]}
        await client.post("/api/chat", json=chat | {"message": message, "messageId": edited})

    await client.post("/api/chat", json=chat | {"trigger": "regenerate-message", "messageId": "u"})

    held = (await client.json("GET", "/api/chat/chat/messages"))["items"]
    assert [message["parts"][-1]["text"] for message in held] == ["a", "a"]
