"""One chaos run, from starting the servers to the findings."""

import asyncio
import contextlib
import itertools
import json
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random

import aiohttp

from tests.chaos.api import Api
from tests.chaos.audit import KINDS, Evidence, audit
from tests.chaos.faults import Faults
from tests.chaos.model import respond
from tests.chaos.user import PATIENCE_S, User
from tests.harness.client import KEYS
from tests.harness.cluster import Cluster
from tests.harness.processes import eventually
from tests.harness.provider import Provider
from tests.harness.rigged import start_rigged
from tests.harness.services import Postgres, RedisServer

AGENTS = Path(__file__).with_name("agents.py")
SETTINGS = {"agents": AGENTS, "drain_s": 1, "keepalive_s": 1}


@dataclass
class Report:
    seconds: float
    conversations: list
    faults: Counter
    evidence: Evidence
    findings: list

    @property
    def turns(self):
        return [reply for conversation in self.conversations for reply in conversation.replies]

    @property
    def takeovers(self):
        return sum(self.evidence.crashes.values())

    @property
    def covered(self):
        """How often the users did each thing that makes or follows a branch or a file."""
        turns = self.turns
        counts = Counter(turn.how for turn in turns)
        for turn in turns:
            if turn.retry_of:
                counts["retry past a tool"] += any("isError" in p for p in turn.retry_of.parts)
            counts["file sent"] += len(turn.parent.files) * (turn.how in ("send", "edit"))
            counts["file received"] += sum(part["type"] == "file" for part in turn.parts)
            counts["rewrite"] += turn.parent.rewritten
        counts["switch"] = sum(conversation.switches for conversation in self.conversations)
        return counts

    def __str__(self):
        def listed(counts):
            return ", ".join(f"{name} {count}" for name, count in sorted(counts.items()))

        turns = self.turns
        outcomes = Counter(turn.outcome or "none" for turn in turns)
        interrupted = Counter(turn.agent for turn in turns if turn.outcome == "interrupted")
        snapshots = sum(frame.event == "snapshot" for turn in turns for frame in turn.frames)
        effects = Counter(effect for _, effect in self.evidence.effects.elements())
        found = Counter(kind for kind, _ in self.findings)
        lines = [
            *(f"{kind}: {details}"[:1000] for kind, details in self.findings[:20]),
            f"turns        {len(turns)} in {self.seconds:.0f} s: {listed(outcomes)}",
            f"interrupted  {listed(interrupted) or 0}",
            f"users        {listed(self.covered)}",
            f"faults       {self.faults.total()}: {listed(self.faults)}",
            f"takeovers    {self.takeovers}",
            f"resumes      {sum(max(0, turn.connections - 1) for turn in turns)}",
            f"snapshots    {snapshots}",
            f"effects      {listed(effects)}",
            *(f"{kind:<12} {found[kind]}" for kind in KINDS),
        ]
        return "\n".join(lines)


class Tags:
    """Names the turns, and holds the run open until the last fault has healed."""

    def __init__(self, least):
        self.taken, self.least, self.faults_left = 0, least, True

    def __next__(self):
        if self.taken >= self.least and not self.faults_left:
            raise StopIteration
        self.taken += 1
        return f"t{self.taken}"


async def run(folder, *, seed, turns, faults, users, sabotage=None):
    """`faults` is a schedule. They are spread evenly over the turns."""
    async with _stack(Path(folder), sabotage) as (cluster, victims, session):
        began, tags, trouble = time.monotonic(), Tags(turns), Faults(victims)
        urls, owners = [replica.url for replica in victims["api"]], itertools.cycle(KEYS)
        randoms = [Random(f"{seed} {number}") for number in range(users)]
        crowd = [User(Api(session, urls, random, next(owners)), random) for random in randoms]
        talks = asyncio.gather(*(_talk(user, tags) for user in crowd))
        try:
            async with asyncio.TaskGroup() as tasks:
                for index, fault in enumerate(faults, 1):
                    due = index * turns // (len(faults) + 1)
                    await eventually(lambda due=due: tags.taken >= due, 2 * PATIENCE_S)
                    tasks.create_task(trouble.inflict(*fault))
            tags.faults_left = False
            held = await talks
        finally:
            talks.cancel()
        seconds = time.monotonic() - began

        evidence, findings = _gather_evidence(cluster, victims["postgres"][0])
        for found in await asyncio.gather(*map(partial(_audit, evidence), crowd, held)):
            findings += found
        conversations = list(itertools.chain(*held))
        report = Report(seconds, conversations, trouble.done, evidence, findings)
        unknown = evidence.crashes.keys() - {turn.id for turn in report.turns}
        findings += [("repeated", f"turn {id}: nobody sent it") for id in unknown]
        findings += [("wrong", f"{p.log.name} ended") for p in cluster.processes if not p.alive]
        return report


async def _talk(user, tags):
    held = []
    while (conversation := await user.converse(tags)).replies or conversation.trouble:
        held.append(conversation)
    return held


async def _audit(evidence, user, conversations):
    findings = []
    for conversation in conversations:
        findings += audit(conversation, await user.read_back(conversation), evidence)
    return findings


def _gather_evidence(cluster, postgres):
    """Also returns a finding for each turn that has not ended."""

    def ledger(name):
        return map(json.loads, (cluster.folder / name).read_text().splitlines())

    sights = defaultdict(list)
    for turn_id, sight in ledger("sights"):
        sights[turn_id].append(sight)
    query = "SELECT id, crashes, ended_at IS NULL FROM turnstream_turns"
    rows = [row.split("|") for row in postgres.sql(query, cluster.settings["database_url"]).split()]
    stuck = [("stuck", f"turn {id}: unfinished") for id, _, unfinished in rows if unfinished == "t"]
    crashes = {id: int(crashes) for id, crashes, _ in rows}
    return Evidence(Counter(map(tuple, ledger("effects"))), sights, crashes), stuck


@contextlib.asynccontextmanager
async def _stack(folder, sabotage):
    async with contextlib.AsyncExitStack() as stack:
        (folder / "effects").touch()
        (folder / "sights").touch()
        (folder / "failures").mkdir()
        redis, postgres = RedisServer(folder), Postgres()
        stack.callback(redis.kill)
        stack.callback(postgres.remove)
        await asyncio.gather(redis.start(), postgres.start())
        provider = await stack.enter_async_context(Provider(partial(respond, folder)))
        database = postgres.new_database()
        cluster = Cluster(folder, redis, database, openai_base_url=provider.url, **SETTINGS)
        stack.push_async_callback(cluster.close)
        await cluster.migrate()

        def start(role):
            return start_rigged(cluster, role, sabotage) if sabotage else getattr(cluster, role)()

        started = await asyncio.gather(*map(start, ["api"] * 2 + ["worker"] * 3))
        victims = {"api": started[:2], "worker": started[2:]}
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout(sock_read=20)
        )
        await stack.enter_async_context(session)
        yield cluster, victims | {"redis": [redis], "postgres": [postgres]}, session
        provider.faults.clear()  # each has failed a turn, and so is among the findings
