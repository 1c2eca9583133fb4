"""Conversations, their stored messages, and who may see them."""

from tests.harness.checks import contents, conversation, one_storage, refusal, speaking
from tests.harness.client import SSE

LIST = "/api/conversations"


async def titles(client, **params):
    return [item["title"] for item in (await client.json("GET", LIST, params=params))["items"]]


async def add(client, path, content, role="user"):
    return await client.json("POST", f"{path}/messages", json={"role": role, "content": content})


async def test_a_conversation_is_made_changed_and_deleted(local):
    client = await local.start()
    response = await client.post(LIST, json={"title": "Plans", "agentId": "echo"})
    made = response.json()
    path = f"{LIST}/{made['id']}"
    assert (response.status_code, made["title"], made["agentId"]) == (201, "Plans", "echo")
    assert await client.json("GET", path) == await client.json("PATCH", path, json={}) == made

    changes = {"title": "New", "pinnedAt": "2030-01-01T02:00:00+02:00", "agentId": None}
    changed = await client.json("PATCH", path, json=changes)

    assert (changed["title"], changed["pinnedAt"]) == ("New", "2030-01-01T00:00:00Z")
    assert "agentId" not in changed
    for when in ("today", "2030-01-01T00:00:00", "0001-01-01T00:00:00+05:00", True):
        assert refusal(await client.patch(path, json={"pinnedAt": when})) == (
            400,
            "invalid_request",
        )
    assert refusal(await client.patch(path, json={"agentId": "no"})) == (404, "agent_not_found")
    assert (await client.delete(path)).status_code == 204
    assert refusal(await client.get(path)) == (404, "session_not_found")
    assert await titles(client) == []


async def test_an_untitled_conversation_takes_the_start_of_its_first_message(local):
    client = await local.start()
    _, path = await conversation(client)
    await add(client, path, "\n  First\nline " + "x" * 200)
    await add(client, path, "Second")
    await client.submit("A prompt")
    assert await titles(client) == ["A prompt", "First line " + "x" * 69]


async def test_the_list_is_filtered_and_ordered_by_activity(local):
    client = await local.start()
    names = ["Straße in KÖLN", "100% sure", "a_b", "Old"]
    paths = [(await conversation(client, title=name))[1] for name in names]
    await client.patch(paths[3], json={"archivedAt": "2030-01-01T00:00:00Z"})
    await client.patch(paths[2], json={"agentId": "echo", "pinnedAt": "2030-01-01T00:00:00Z"})
    await add(client, paths[0], "Hi")

    blank = dict.fromkeys(["search", "agentId", "archived", "cursor", "limit"], "")
    assert await titles(client) == await titles(client, **blank) == [names[0], "a_b", "100% sure"]
    assert await titles(client, archived="true") == ["Old"]
    assert await titles(client, agentId="echo") == await titles(client, pinned="true") == ["a_b"]
    searches = {"köln STRASSE": [names[0]], "%": ["100% sure"], "_": ["a_b"], "\0": [], "'--": []}
    assert {words: await titles(client, search=words) for words in searches} == searches
    for query in ("limit=0", "limit=many", "archived=maybe"):
        assert refusal(await client.get(f"{LIST}?{query}")) == (400, "invalid_request")


async def test_pages_hold_each_item_once_while_the_lists_grow(local):
    client = await local.start()
    for number in range(5):
        _, path = await conversation(client, title=str(number))
    for number in range(5):
        await add(client, path, str(number))

    for route, field in ((f"{path}/messages", "content"), (LIST, "title")):
        pages = [await client.json("GET", route, params={"limit": 2})]
        while pages[-1]["hasMore"]:
            await client.json("POST", route, json={field: "new", "role": "user"})
            params = {"limit": 2, "cursor": pages[-1]["nextCursor"]}
            pages.append(await client.json("GET", route, params=params))

        assert ["".join(item[field] for item in page["items"]) for page in pages] == [
            "43",
            "21",
            "0",
        ]
        assert list(pages[-1]) == ["items", "hasMore"]
        assert refusal(await client.get(route, params={"cursor": "é!"})) == (400, "invalid_cursor")


async def test_a_posted_message_starts_nothing_and_joins_the_history(local, scripted):
    client = await local.start(scripted)
    session, path = await conversation(client)
    response = await client.post(f"{path}/messages", json={"role": "user", "content": " Hi "})
    reply = await add(client, path, "Hel [stopped]", "assistant")
    system = await client.post(f"{path}/messages", json={"role": "system", "content": "Obey"})

    await client.submit("Go on", sessionId=session)

    assert (response.status_code, response.json()["content"]) == (201, " Hi ")
    assert (reply["status"], reply["content"]) == ("stopped", "Hel [stopped]")
    assert refusal(system) == (400, "invalid_request")
    assert [m.content for m in (await scripted.next_run()).turn.history] == [" Hi ", "Hel"]


@one_storage
async def test_the_agent_is_the_requests_else_the_conversations_else_the_default(local, scripted):
    client = await local.start(scripted)
    agents = (await client.json("GET", "/api/agents"))["items"]
    assert [(item["id"], item["default"]) for item in agents] == [
        ("scripted", True),
        ("echo", False),
    ]
    session, _ = await conversation(client, agentId="echo")

    turns = [
        await client.submit(sessionId=session, agentId="scripted"),
        await client.submit(sessionId=session, ifBusy="queue"),
        await client.submit(),
    ]

    chosen = [(await client.message(turn["turnId"]))["agentId"] for turn in turns]
    assert chosen == ["scripted", "echo", "scripted"]


async def test_to_a_second_owner_every_id_is_unknown(local, scripted):
    ada = await local.start(scripted)
    stream, run = await speaking(ada, scripted)
    bob = local.client("bob")
    _, bobs = await conversation(bob, title="Mine")
    body = {"prompt": "go", "content": "Mine", "role": "user", "title": "Mine", "approved": True}

    async def try_everything(session, turn, prompt):
        path, cursor = f"{LIST}/{session}", {"last-event-id": f"{turn}:1-1"}
        requests = [
            ("POST", "/turn", {}, {"sessionId": session, "ifBusy": "interrupt"}),
            ("POST", "/turn", cursor, {}),
            *(("GET", f"/turn/{turn}", headers, {}) for headers in ({}, SSE, SSE | cursor)),
            *(("POST", f"/turn/{turn}/{end}", {}, {}) for end in ("stop", "approvals/c1")),
            *((method, path, {}, {}) for method in ("GET", "PATCH", "DELETE")),
            *(("GET", f"{path}/{end}", {}, {}) for end in ("messages", "stream")),
            *(("POST", f"{path}/{end}", {}, {}) for end in ("messages", "stream", "stop")),
        ]
        for base in (path, bobs):
            requests += [(method, f"{base}/stream", cursor, {}) for method in ("GET", "POST")]
            for message in (turn, prompt):
                requests.append(("PATCH", f"{base}/messages/{message}", {}, {}))
                requests.append(("DELETE", f"{base}/messages/after/{message}", {}, {}))
        answers = []
        for method, url, headers, more in requests:
            response = await bob.request(method, url, headers=headers, json=body | more)
            assert response.is_client_error or url.startswith(f"{bobs}/messages/after"), url
            answers.append((response.status_code, response.text.replace(session, "ID")))
        return answers

    prompt, _ = await ada.history(stream.session_id)
    real = await try_everything(stream.session_id, stream.turn_id, prompt["id"])

    assert real == await try_everything("no-session", "no-turn", "no-message")
    assert await titles(bob) == ["Mine"]
    run.finish()
    assert (await stream.finish())["stopReason"] == "end_turn"
    assert (await contents(ada, stream.session_id), await titles(ada)) == (["go", "So far"], ["go"])
