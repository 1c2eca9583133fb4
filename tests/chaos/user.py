"""A client that does all that a chat page can do, and remembers what it was told."""

import asyncio
import base64
import contextlib
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from tests.chaos.api import Refused
from tests.chaos.script import MEDIA_TYPE, Order, bytes_of, digest
from tests.chaos.tree import Conversation, Prompt, Reply

AGENTS = {"continuing": 4, "redoing": 3, "once": 1, "tools": 3}
STARTS = {"send": 6, "edit": 2, "regenerate": 2, "retry": 30}
"""The ways to start a turn. Retry weighs most, since it is seldom possible."""
ACTIONS = {"watch": 10, "resume": 4, "stop": 2, "rewrite": 1, "queue": 2, "interrupt": 2}
"""What to do while the turn runs."""
PATIENCE_S = 120
"""A turn that has not ended this long after it was sent is stuck."""


@dataclass
class Record:
    """What the API returns of a conversation at the end of the run."""

    current: list
    """The messages of the current branch, oldest first."""
    branches: dict = field(default_factory=dict)
    """The same of every branch, by the id of its last message."""
    digests: dict = field(default_factory=dict)
    """Of the bytes behind each file's link, by the file's id."""


class User:
    def __init__(self, api, random):
        self._api, self._random = api, random

    async def converse(self, tags):
        """Hold one conversation of a few turns, each named by the next of `tags`."""
        conversation = Conversation()
        async with _noting_trouble(conversation):
            length = self._random.randint(1, 8)
            while len(conversation.replies) < length or conversation.retryable:
                if not (tag := next(tags, None)):
                    break
                async with asyncio.timeout(PATIENCE_S):
                    await self._take_turn(conversation, tag, tags)
        return conversation

    async def read_back(self, conversation):
        """Its `Record`, or None if it is in trouble."""
        if conversation.trouble:
            return None
        async with _noting_trouble(conversation), asyncio.timeout(PATIENCE_S):
            record = Record(await self._branch(conversation))
            for leaf in conversation.leaves:
                await self._set_head(conversation, leaf)
                record.branches[leaf.id] = messages = await self._branch(conversation)
                for part in (part for message in messages for part in message["parts"]):
                    if part["type"] == "file" and part["id"] not in record.digests:
                        link = urlsplit(part["url"])
                        data = await self._api.fetch("GET", f"{link.path}?{link.query}")
                        record.digests[part["id"]] = digest(data)
            return record

    def _pick(self, weights):
        return self._random.choices(list(weights), list(weights.values()))[0]

    def _chance(self, share):
        return self._random.random() < share

    async def _take_turn(self, conversation, tag, tags):
        reply = await self._start(conversation, tag)
        action = self._pick(ACTIONS)
        if action != "watch":
            await self._watch(reply, self._random.randint(0, reply.parent.order.words))
        if action in ("queue", "interrupt") and (tag := next(tags, None)):
            reply.may_abort = action == "interrupt"
            second = await self._start(conversation, tag, ifBusy=action)
            await self._watch(reply)
            await self._watch(second)
        elif action == "stop":
            reply.may_abort = True
            reply.stop_answer = await self._api.call("POST", f"/turn/{reply.id}/stop")
        elif action == "rewrite" and reply.how in ("send", "edit"):
            await self._rewrite(conversation, reply)
        if len(conversation.leaves) > 1 and self._chance(0.4):
            node = self._random.choice(conversation.nodes)
            await self._set_head(conversation, node)
            conversation.switch_to(node)
        await self._watch(reply)

    async def _start(self, conversation, tag, **body):
        targets = {
            "send": [conversation.head],
            "edit": [node for node in conversation.nodes if isinstance(node, Prompt)],
            "regenerate": [node for node in conversation.nodes if isinstance(node, Reply)],
            "retry": conversation.retryable,
        }
        how = self._pick({how: weight for how, weight in STARTS.items() if targets[how]})
        target = self._random.choice(targets[how])
        if how == "retry":
            path = f"/turn/{target.id}/retry"
            choices = {"agent": target.agent, "approves": target.approves, "retry_of": target}
        else:
            path, choices = "/turn", {"agent": self._pick(AGENTS), "approves": self._chance(0.7)}
            body["agentId"] = choices["agent"]
            if how != "send":
                body["replaces"] = target.id
            elif conversation.id:
                body["sessionId"] = conversation.id
        if how in ("send", "edit"):
            prompt = conversation.add(await self._write(tag, how, target, body))
        else:
            prompt = target.parent
        reply = conversation.add(Reply(parent=prompt, how=how, **choices))

        headers = {"idempotency-key": tag, "prefer": "respond-async"}
        started = await self._api.call("POST", path, body, headers)
        conversation.id, reply.id = started["sessionId"], started["turnId"]
        if prompt.id is None:
            prompt.id = (await self._api.call("GET", f"/turn/{reply.id}"))["parentId"]
        return reply

    async def _write(self, tag, how, target, body):
        """A new prompt after `target`, or in its place. It is also put into `body`."""
        words = self._random.randint(*(40, 120) if self._chance(0.05) else (1, 20))
        fails_at = self._random.randint(1, words) if self._chance(0.2) else 0
        order = Order(tag, words, fails_at, int(self._chance(0.15)))
        body["prompt"] = str(order)
        files = target.files if how == "edit" else []  # which an edit without the key keeps
        if self._chance(0.2):
            # Many conversations send the logo, so they race to store the same bytes.
            files = self._random.sample([f"{tag}.png", "logo.png"], self._random.randint(1, 2))
            body["files"] = [await self._attach(name) for name in files]
        return Prompt(parent=target.parent if how == "edit" else target, order=order, files=files)

    async def _attach(self, name):
        data = bytes_of(name)
        if self._chance(0.5):
            url = f"data:{MEDIA_TYPE};base64,{base64.b64encode(data).decode()}"
            return {"mediaType": MEDIA_TYPE, "url": url, "name": name}
        path, headers = f"/api/files?name={name}", {"content-type": MEDIA_TYPE}
        return {"id": (await self._api.call("POST", path, data, headers))["id"]}

    async def _rewrite(self, conversation, reply):
        """Change the newest prompt in place and delete its reply, the one way to lose a message."""
        messages, prompt = f"/api/conversations/{conversation.id}/messages", reply.parent
        reply.may_abort = True
        conversation.rewrite(reply)
        await self._api.call("PATCH", f"{messages}/{prompt.id}", {"content": prompt.text})
        await self._watch(reply)
        await self._api.call("DELETE", f"{messages}/after/{prompt.id}")

    async def _set_head(self, conversation, node):
        path = f"/api/conversations/{conversation.id}"
        await self._api.call("PATCH", path, {"headId": node.id})

    async def _branch(self, conversation):
        path = f"/api/conversations/{conversation.id}/messages?limit=200"
        return (await self._api.call("GET", path))["items"][::-1]

    async def _watch(self, reply, frames=None):
        """Read to the outcome, or hang up once the reply has this many frames."""
        async with contextlib.aclosing(self._api.frames(reply)) as stream:
            while not reply.outcome and len(reply.frames) != frames:
                reply.frames.append(frame := await anext(stream))
                if frame.event in ("approval", "snapshot"):
                    await self._answer(reply)

    async def _answer(self, reply):
        for part in reply.parts:
            if part.get("approval") == "pending":
                path = f"/turn/{reply.id}/approvals/{part['id']}"
                await self._api.call("POST", path, {"approved": reply.approves}, late=409)


@contextlib.asynccontextmanager
async def _noting_trouble(conversation):
    try:
        yield
    except TimeoutError:
        conversation.trouble = "stuck", f"no outcome in {PATIENCE_S} s"
    except Refused as refusal:
        conversation.trouble = "wrong", str(refusal)
