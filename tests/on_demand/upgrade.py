"""`make check-upgrade`: version 0.1.0, installed from git, stores every kind of message.

This checkout then migrates its database, and must find all of it.
"""

import asyncio
import base64
import collections
import json
import random
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.checks import contents, refusal
from tests.harness.client import Client
from tests.harness.cluster import TURNSTREAM, Cluster, Replica, Worker, environment
from tests.harness.processes import Process, eventually, free_port
from tests.harness.provider import call, refuse, say
from tests.on_demand.versions import ROOT, uv
from turnstream.backend import open_backend
from turnstream.settings import Settings
from turnstream.store import schema
from turnstream.testing import Chat

pytestmark = pytest.mark.timeout(600)
RELEASE = "eb2632b"
HERE = Path(__file__).parent
SECRET = "whsec_" + base64.b64encode(b"s" * 32).decode()
PHOTO = random.Random(1).randbytes(1_500_000)
PHOTO_URL = f"data:image/png;base64,{base64.b64encode(PHOTO).decode()}"
NOTE_URL = f"data:text/plain;base64,{base64.b64encode('café'.encode()).decode()}"
USE_CHAT = {
    "id": "client-chat",
    "trigger": "submit-message",
    "agentId": "teller",
    "message": {
        "id": "client-message",
        "role": "user",
        "parts": [
            {"type": "file", "mediaType": "text/plain", "url": NOTE_URL, "filename": "a.txt"}
        ],
    },
}
REFUSAL = "A process of turnstream 0.1.0 is still running"


@pytest.fixture(scope="module")
def release(need, tmp_path_factory):
    """The released tree, installed in its own `venv` with the versions that it pinned."""
    tree = tmp_path_factory.mktemp("release")
    archive = subprocess.check_output([need("git"), "archive", RELEASE], cwd=ROOT)
    subprocess.run([need("tar"), "x"], input=archive, cwd=tree, check=True)
    uv("venv", "--python", sys.executable, tree / "venv")
    options = ["--python", tree / "venv", "--constraint", tree / "constraints.txt"]
    # With no npm on the path, the page is not compiled.
    uv("pip", "install", *options, "--compile-bytecode", tree, PATH="")
    yield tree
    shutil.rmtree(tree)


class Fleet(Cluster):
    """A cluster that also runs the release's processes."""

    def old(self, kind, *words, module="turnstream_cli", **settings):
        env = environment(**self.settings | settings)
        env.pop("PYTHONPATH", None)
        command = [self.release / "venv" / "bin" / "python", "-m", module, *words]
        log = self.folder / f"old-{len(self.processes)}.log"
        self.processes.append(kind(command, log, env=env, cwd=self.folder))
        return self.processes[-1]

    def new(self, kind, *words, **settings):
        log = self.folder / f"new-{len(self.processes)}.log"
        env = environment(**self.settings | settings)
        self.processes.append(kind([*TURNSTREAM, *words], log, env=env, cwd=self.folder))
        return self.processes[-1]


async def output_of(process, status=0):
    process.spawn()
    await eventually(lambda: not process.alive, 120)
    assert process.popen.returncode == status, process.output
    return process.output


@pytest.fixture(params=["sqlite", "postgresql"])
async def fleet(request, release, tmp_path, redis_server, database_url, provider):
    url = database_url if request.param == "postgresql" else f"sqlite:///{tmp_path}/chat.db"
    model = {"model": "m", "openai_base_url": provider.url}
    fleet = Fleet(tmp_path, redis_server, url, agents=HERE / "upgrade_agents.py", **model)
    fleet.release = release
    yield fleet
    await fleet.close()
    for process in fleet.processes:
        print(f"--- {process.log.name}\n{process.output[-3000:]}")


async def ask(client, prompt, agent="teller", headers=None, **body):
    """Run a turn to its end or its wait. Returns its message."""
    ids = await client.submit(prompt, agentId=agent, headers=headers, **body)
    return await resting(client, ids["turnId"])


async def resting(client, turn_id):
    async def message():
        found = await client.message(turn_id)
        return found["status"] not in ("queued", "streaming") and found

    return await eventually(message, 60)


async def speaking(client, agent, until, prompt="go"):
    stream = await client.start(prompt, agentId=agent)
    while until not in stream.text:
        await stream.until("text")
    return stream


def approve(client, turn, approved=True):
    call_id = turn["parts"][-1]["id"]
    path = f"/turn/{turn['id']}/approvals/{call_id}"
    return client.json("POST", path, json={"approved": approved})


async def witnessed(fleet, client, session_id):
    """What an agent is given in this conversation, which is then put back as it was."""
    last = (await client.history(session_id))[-1]["id"]
    turn = await ask(client, "look", "witness", sessionId=session_id)
    await client.delete(f"/api/conversations/{session_id}/messages/after/{last}")
    return json.loads((fleet.folder / f"{turn['id']}.json").read_text())


async def store_ended(client, provider):
    """Returns the turns that the test goes on with, by name."""
    files = [
        {"mediaType": "image/png", "url": PHOTO_URL, "name": "photo.png"},
        {"mediaType": "text/plain", "url": NOTE_URL},
        {"mediaType": "image/png", "url": "https://example.com/linked.png"},
    ]
    first = await ask(client, "files", files=files, context={"page": "/home"})
    here = {"sessionId": first["conversationId"]}
    path = f"/api/conversations/{first['conversationId']}"
    await ask(client, "failure", files=files[:1], **here)
    edited = await ask(client, "an edit", **here)
    await ask(client, "a removed exchange", **here)
    await client.json("PATCH", f"{path}/messages/{edited['id']}", json={"content": "Edited."})
    await client.delete(f"{path}/messages/after/{edited['id']}")
    for role, content in ("user", "Posted."), ("assistant", "Cut [stopped]"):
        await client.json("POST", f"{path}/messages", json={"role": role, "content": content})
    await client.json("PATCH", path, json={"title": "All sorts", "pinnedAt": first["createdAt"]})
    await client.json("POST", "/api/conversations", json={"title": "Empty"})

    await client.stop((await speaking(client, "teller", "About", "silence")).turn_id)
    deleted = await ask(client, "deleted", files=files[:1])
    await client.delete(f"/api/conversations/{deleted['conversationId']}")
    keyed = await ask(client, "once", headers={"idempotency-key": "key"})

    assert (await client.post("/api/chat", json=USE_CHAT)).is_success

    body = {"model": "teller", "input": "a root", "metadata": {"a": "b"}}
    root = await client.json("POST", "/v1/responses", json=body)
    for text in "a branch", "a copy":
        body = {"model": "teller", "input": text, "previous_response_id": root["id"]}
        await client.json("POST", "/v1/responses", json=body)

    provider.script(call("refund", order="denied"), say("No refund."))
    denied = await ask(client, "Refund it", "shop")
    await approve(client, denied, False)
    await resting(client, denied["id"])
    provider.script(call("refund", order="lapsed"))
    await client.stop((await ask(client, "Refund it", "shop"))["id"])
    provider.script(call("charge", order="failed"), refuse(400))
    failed = await ask(client, "Charge me", "shop")
    assert failed["status"] == "failed"
    return {"deleted": deleted, "keyed": keyed, "root": root, "denied": denied, "failed": failed}


async def conversations(client):
    return (await client.json("GET", "/api/conversations?limit=100"))["items"]


def records_in(export):
    return {r["id"]: r for r in map(json.loads, export.splitlines()) if r["type"] != "file_piece"}


def files_in(export):
    files = collections.defaultdict(bytes)
    for record in map(json.loads, export.splitlines()):
        if record["type"] == "file_piece":
            files[record["fileId"]] += base64.b64decode(record["base64"])
    return sorted(files.values(), key=len)


def assert_kept(old, new):
    """`new` has all that `old` had, but for files, which are compared by their bytes elsewhere."""
    if isinstance(old, dict):
        for key, value in old.items():
            if not (key == "url" and value.startswith("data:")):
                assert key in new, (key, new)
                assert_kept(value, new[key])
    elif isinstance(old, list):
        for pair in zip(old, new, strict=True):
            assert_kept(*pair)
    else:
        assert new == old


def lapsed(value):
    return json.loads(json.dumps(value).replace('"approval": "pending"', '"approval": "lapsed"'))


async def test_all_that_the_release_stored_is_whole_after_the_upgrade(fleet, provider, receiver):
    # Nothing listens there, so the release's webhooks stay unsent.
    fleet.settings |= {"webhook_url": f"http://127.0.0.1:{free_port()}", "webhook_secret": SECRET}
    await output_of(fleet.old(Process, "migrate"))
    api, worker = fleet.old(Replica, "api"), fleet.old(Worker, "worker", grace_s=0)
    await asyncio.gather(api.start(), worker.start())
    client = fleet.client(api)
    turns = await store_ended(client, provider)
    bobs = await ask(
        fleet.client(api, "bob"), "bob's", files=[{"mediaType": "a/b", "url": NOTE_URL}]
    )
    interrupted = await speaking(client, "interruptible", "log")
    await worker.terminate()
    await worker.start()
    assert (await client.message(interrupted.turn_id))["status"] == "interrupted"

    ended = [c["id"] for c in await conversations(client)]
    stored = {id: await client.history(id) for id in ended}
    given = {id: await witnessed(fleet, client, id) for id in ended if stored[id]}
    chat = await client.json("GET", "/api/chat/client-chat/messages")
    response = await client.json("GET", f"/v1/responses/{turns['root']['id']}")
    exported = records_in(await output_of(fleet.old(Process, "export", "ada")))

    provider.script(call("charge", order="waiting"), call("refund", order="waiting"))
    waiting = await ask(client, "Charge and refund", "shop")
    behind = await client.submit(
        "behind", agentId="echo", sessionId=waiting["conversationId"], ifBusy="queue"
    )
    provider.script(call("refund", order="answered"))
    answered = await ask(client, "Refund it", "shop")
    redone = await speaking(client, "redoer", "Taken back.")
    continued = await speaking(client, "continuer", "First half.")
    cut_off = await speaking(client, "interruptible", "log")

    assert REFUSAL in await output_of(fleet.new(Process, "migrate"), 1)
    worker.kill()
    await approve(client, answered)
    queued = await client.submit("queued", agentId="echo")
    listed = await conversations(client)
    assert await api.terminate() == 0
    (fleet.folder / "upgraded").touch()

    # The killed worker's last heartbeat is still fresh, and two copies run, as two pods would.
    logs = await asyncio.gather(*(output_of(fleet.new(Process, "migrate")) for _ in range(2)))
    assert "".join(logs).count("(100%)") == 1

    async with open_backend(Settings(database_url=fleet.settings["database_url"])) as backend:
        # The release's failed tries have put the next ones off for up to minutes.
        due = schema.outbox.update().values(due_at=schema.now())
        await backend.db.run(lambda db: db.execute(due).close())

    api = await fleet.api(webhook_url=receiver.url)
    client = fleet.client(api)
    assert_kept(listed, await conversations(client))
    for id, messages in stored.items():
        found = await client.history(id)
        assert_kept(lapsed(messages), found)
        assert [m.get("parentId") for m in found] == [None, *(m["id"] for m in found)][:-1]
        for before, after in zip(messages, found, strict=True):
            for old, new in zip(before["parts"], after["parts"], strict=True):
                if old.get("url", "").startswith("data:"):
                    data = (await client.get(new["url"])).content
                    assert data == base64.b64decode(old["url"].partition(",")[2])
                    stranger = await fleet.client(api, "bob").get(f"/api/files/{new['id']}")
                    assert stranger.status_code == 404
    assert (
        await client.post("/api/chat", json=USE_CHAT)
    ).is_success  # a repeat, which adds nothing
    assert_kept(chat, await client.json("GET", "/api/chat/client-chat/messages"))
    assert_kept(response, await client.json("GET", f"/v1/responses/{response['id']}"))
    assert_kept(waiting, await client.message(waiting["id"]))
    assert_kept(bobs, await fleet.client(api, "bob").message(bobs["id"]))
    assert refusal(await client.get(f"/turn/{turns['deleted']['id']}")) == (404, "turn_not_found")
    assert refusal(await client.get(f"/turn/{bobs['id']}")) == (404, "turn_not_found")
    repeat = await ask(client, "once", headers={"idempotency-key": "key"})
    assert repeat["id"] == turns["keyed"]["id"]
    await approve(client, turns["denied"], False)  # a repeat of the old answer
    export = await output_of(fleet.new(Process, "export", "ada"))
    assert_kept(lapsed(exported), records_in(export))
    assert files_in(export) == ["café".encode(), PHOTO]

    provider.script(say("Refunded at last."))
    await fleet.worker(webhook_url=receiver.url)
    assert (await resting(client, answered["id"]))["content"] == "Refunded at last."
    assert (await resting(client, queued["turnId"]))["content"] == "queued"
    for stream, status, text in [
        (redone, "complete", "Saved. From step 1."),
        (continued, "complete", "First half. Second half."),
        (cut_off, "interrupted", "Only in the log."),
    ]:
        resumed = await client.follow(stream.turn_id, stream.cursor)
        await resumed.finish()
        stream.frames += resumed.frames
        message = await client.message(stream.turn_id)
        assert (message["status"], message["content"], stream.text) == (status, text, text)
    for id, history in given.items():
        assert await witnessed(fleet, client, id) == history

    provider.script(say("Both done."))
    assert (await client.message(behind["turnId"]))["status"] == "queued"
    await approve(client, waiting)
    await resting(client, behind["turnId"])
    talk = ["Charge and refund", "Both done.", "behind", "behind"]
    assert await contents(client, waiting["conversationId"]) == talk
    results = [message["content"] for message in provider.messages if message["role"] == "tool"]
    assert results == ["Charged for waiting.", "Refunded waiting."]
    assert (await client.message(waiting["id"]))["usage"]["total"] == 15

    provider.script(say("Charged once."))
    retried = await client.json("POST", f"/turn/{turns['failed']['id']}/retry")
    assert retried["response"] == "Charged once."
    assert provider.messages[-1]["content"] == "Charged for failed."
    ran = ["charge failed", "charge waiting", "refund answered", "refund waiting"]
    assert (fleet.folder / "ran").read_text().splitlines() == ran

    def delivered():
        return [json.loads(request.body)["data"]["message"] for request in receiver.received]

    await eventually(lambda: all(turn in delivered() for turn in (waiting, bobs, turns["failed"])))


async def test_the_upgrade_refuses_beside_each_kind_of_old_process(fleet):
    await output_of(fleet.old(Process, "migrate"))
    is_sqlite = fleet.settings["database_url"].startswith("sqlite")
    host = ("--app-dir", HERE, "version_host:app")

    for process in fleet.old(Replica, "api"), fleet.old(Replica, *host, module="uvicorn"):
        await process.start()
        assert REFUSAL in await output_of(fleet.new(Process, "migrate"), 1)
        if not is_sqlite:
            assert REFUSAL in await output_of(fleet.new(Process, "migrate", redis_url=None), 1)
        process.kill()
    worker = await fleet.old(Worker, "worker").start()
    refused = await output_of(fleet.new(Process, "migrate", redis_url=None), 1)
    assert f"{REFUSAL}: a worker on" in refused
    assert REFUSAL in await output_of(fleet.new(Replica, "dev"), 1)
    await worker.terminate()

    assert "version 0001" in await output_of(fleet.old(Process, "migrate"))
    assert "version 0002" in await output_of(fleet.new(Process, "migrate"))


async def test_an_old_process_can_change_no_message_after_the_upgrade(fleet):
    await fleet.migrate()
    old_api = fleet.old(Replica, "api")
    api, *_ = await asyncio.gather(fleet.api(), fleet.worker(), old_api.start())
    client, old = fleet.client(api), fleet.client(old_api)
    turn = await ask(client, "files", files=[{"mediaType": "text/plain", "url": NOTE_URL}])
    path = f"/api/conversations/{turn['conversationId']}"
    prompt = (await client.history(turn["conversationId"]))[0]
    before = await output_of(fleet.new(Process, "export", "ada"))

    message = {"id": "m", "role": "user", "parts": [{"type": "text", "text": "Hi"}]}
    for method, target, body in [
        ("POST", "/turn", {"prompt": "Hi"}),
        ("POST", "/turn", {"prompt": "Hi", "sessionId": turn["conversationId"]}),
        ("POST", "/api/chat", {"id": "chat", "message": message}),
        ("POST", f"{path}/messages", {"role": "user", "content": "Hi"}),
        ("PATCH", f"{path}/messages/{prompt['id']}", {"content": "Hi"}),
        ("DELETE", f"{path}/messages/after/{prompt['id']}", None),
        ("DELETE", path, None),
    ]:
        assert (await old.request(method, target, json=body)).is_server_error
    await output_of(fleet.old(Process, "erase", "ada", "--yes"), 1)
    assert "schema_version" in await output_of(fleet.old(Process, "worker"), 1)

    assert await output_of(fleet.new(Process, "export", "ada")) == before


def code_in(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


async def answer_on_dev(agents, prompt, provider, folder):
    flags = ["--agents", agents, "--model", "m", "--base-url", provider.url]
    env = environment() | {"OPENAI_API_KEY": "none"}
    server = Replica([*TURNSTREAM, "dev", *flags], folder / "log", env=env, cwd=folder)
    try:
        async with Client((await server.start()).url, None, timeout=120) as client:
            return (await client.json("POST", "/turn", json={"prompt": prompt}))["response"].strip()
    finally:
        server.kill()


async def test_the_agents_in_the_released_guide_run_unchanged(release, provider, tmp_path):
    model, names = {"model": "m", "openai_base_url": provider.url}, {}
    *blocks, on_pydantic_ai, on_langgraph = code_in(release / "docs/agents.md")
    for block in blocks + code_in(release / "docs/models.md"):
        exec(block, names)
    tests = [test for name, test in names.items() if name.startswith("test_")]

    assert len(tests) == 3
    for test in tests:
        await test()
    provider.script(call("refund", order=7), say("Done."))
    chat = Chat(names["shop"], owner="ada", **model)
    [pending] = (await chat.send("Refund order 7")).pending
    assert (await chat.answer(pending.id, approved=True)).text == "Done."
    assert provider.messages[-1]["content"] == "Order 7 is refunded to ada."
    provider.respond = lambda _: say("Yes.")
    assert (await Chat(names["librarian"], **model).send("Are returns free?")).text == "Yes."
    for block in on_pydantic_ai, on_langgraph:
        (tmp_path / "assistant.py").write_text(block)
        assert await answer_on_dev("assistant.py", "Well?", provider, tmp_path) == "Yes."


@pytest.mark.parametrize(
    ("name", "prompt", "replies", "answer"),
    [
        ("shout", "hi there", [], "HI THERE"),
        ("countdown", "2", [], "2 1 Lift-off!"),
        ("shop", "My orders?", [call("list_orders"), say("Two.")], "Two."),
        ("retrieval", "How much holiday?", [say("28 days [1].")], "28 days [1]."),
        ("with_pydantic_ai", "Greet me", [call("user_name"), say("Hello.")], "Hello."),
        ("with_langgraph", "Greet me", [call("user_name"), say("Hello.")], "Hello."),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_released_example_runs_unchanged(
    release, provider, tmp_path, name, prompt, replies, answer
):
    provider.script(*replies)

    agents = release / "examples" / f"{name}.py"
    assert await answer_on_dev(agents, prompt, provider, tmp_path) == answer


async def test_the_released_host_apps_agent_runs_unchanged(release):
    support = runpy.run_path(str(release / "examples/host_app/agents.py"))["support"]

    result = await Chat(support, owner="ada", claims={"plan": "pro"}).send("Hi")

    assert result.text == "Hello ada, on the pro plan. You asked: Hi"
