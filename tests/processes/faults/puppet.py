"""A turn in another process that a test steps forward, and its one viewer."""

import secrets

from tests.harness.client import parts_of, text_of
from tests.harness.processes import eventually


class Puppet:
    def __init__(self, cluster, client):
        self.client = client
        self.name = secrets.token_hex(4)
        self.stream = None
        self._folder = cluster.folder
        self._earlier = []
        self.tell()

    async def start(self, agent="once", *words, **body):
        """Start it and, given words, wait until its viewer has them."""
        self.stream = await self.client.start(self.name, agentId=agent, **body)
        self.id, self.session_id = self.stream.turn_id, self.stream.session_id
        if words:
            await self.say(*words)
        return self

    @property
    def frames(self):
        return self._earlier + self.stream.frames

    @property
    def words(self):
        return text_of(self.frames).split()

    @property
    def runs(self):
        """The process id of each run of its agent."""
        runs = self._folder / f"{self.name}.runs"
        return [int(pid) for pid in runs.read_text().split()] if runs.exists() else []

    def tell(self, *lines):
        with (self._folder / self.name).open("a") as script:
            script.write("".join(f"{line}\n" for line in lines))

    async def say(self, *words):
        self.tell(*words)
        await self.hear(words[-1])

    async def hear(self, word):
        while word not in self.words:
            assert await self.stream.next(), f"it ended before {word}: {self.frames[-2:]}"

    async def left(self, worker):
        """Wait until its agent has returned or been cancelled on that worker."""
        await eventually((self._folder / f"{self.name}.{worker.pid}.left").exists, 40)

    async def resume(self, client):
        self.client, self._earlier = client, self.frames
        self.stream = await client.follow(self.id, self._earlier[-1].id)

    async def finish(self, *lines):
        self.tell(*lines, "END")
        return await self.outcome()

    async def outcome(self):
        """Its stop reason and words, after checking what must hold whatever has happened."""
        await self.stream.finish()
        endings = [frame for frame in self.frames if frame.event in ("done", "error")]
        assert endings == self.frames[-1:]
        reason, message = endings[0].data["stopReason"], await self.client.message(self.id)
        assert (message["stopReason"], message["parts"]) == (reason, parts_of(self.frames))
        body = {"prompt": "next", "sessionId": self.session_id, "agentId": "echo"}
        assert (await self.client.json("POST", "/turn", json=body))["response"] == "next"
        return reason, " ".join(self.words)
