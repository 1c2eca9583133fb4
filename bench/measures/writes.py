"""Whether a record costs its own size: each job is done at one size, and at ten times that."""

import asyncio
import base64
import random
from collections.abc import AsyncIterator
from typing import Any

from bench import systems, wire
from bench.crowd import WAIT_S, hold_turns
from bench.lab import Lab
from bench.model import Script
from bench.results import Figure
from bench.system import System

BRIEF = Script(tokens=5, rate=0)
RESULT_BYTES = 4000
PHOTO_BYTES = 4 * 10**6
JPEG_START = b"\xff\xd8\xff\xe0"


async def writes(lab: Lab) -> AsyncIterator[Figure]:
    """PostgreSQL's WAL for tool calls, queued turns and photos, and peak memory with the photos."""
    jobs = {
        "tool calls": (_call_tools, lab.size(50, 2)),
        "queued turns": (_queue_turns, lab.size(99, 2)),
        "photos": (_send_photos, lab.size(6, 1)),
    }
    for label, (job, few) in jobs.items():
        written = []
        for count in few, 10 * few:
            url = lab.postgres.new_database()
            async with systems.turnstream(
                lab, database_url=url, agents="many_steps.py", warm_turns=8
            ) as system:
                before = _wal_bytes(lab)
                await job(lab, system, count)
                written.append(_wal_bytes(lab) - before)
                peaks = system.peak_bytes()
            lab.postgres.drop(url)
        yield Figure("WAL for a few, MB", label, written[0] / 1e6)
        yield Figure("WAL for ten times as many, MB", label, written[1] / 1e6)
        yield Figure("Ratio", label, written[1] / written[0])
        for role in "api", "worker", "redis":
            yield Figure(f"Peak memory of {role}, MB", label, peaks[role] / 1e6)
        yield Figure("Peak memory of a postgres process, MB", label, peaks["postgres"] / 1e6)


def _wal_bytes(lab: Lab) -> int:
    return int(lab.postgres.sql("SELECT pg_current_wal_insert_lsn() - '0/0'"))


async def _complete(system: System, **body: Any) -> Any:
    """Run a turn to its end, and return the reply as a message."""
    accepted = await wire.fetch(
        system.port, wire.request("POST /turn", "prefer: respond-async", body=body)
    )
    return await _completed(system, accepted["turnId"])


async def _completed(system: System, turn_id: str) -> Any:
    reader = wire.Reader(wire.request(f"GET /turn/{turn_id}", wire.SSE), wire.Tally())
    await asyncio.wait_for((await reader.open(system.port)).ended.wait(), 5 * WAIT_S)
    reply = await wire.fetch(system.port, wire.request(f"GET /turn/{turn_id}"))
    if reply["status"] != "complete":
        raise RuntimeError(f"a turn broke: {reader.latest[-300:]!r}")
    return reply


async def _call_tools(lab: Lab, system: System, count: int) -> None:
    script = Script(tokens=5, rate=0, tools=count, result_bytes=RESULT_BYTES)
    await _complete(system, prompt=str(script))


async def _queue_turns(lab: Lab, system: System, count: int) -> None:
    """Queue them all behind a turn that the model holds, and then let them run."""
    [first] = await hold_turns(lab, system, 1, Script(tokens=5, rate=0, hold=1))
    held = await wire.fetch(system.port, wire.request(f"GET /turn/{first.id}"))
    ask = wire.turn("prefer: respond-async", sessionId=held["conversationId"], ifBusy="queue")
    queued = [await wire.fetch(system.port, ask(BRIEF, first.owner)) for _ in range(count)]
    lab.model.release()
    await _completed(system, queued[-1]["turnId"])


async def _send_photos(lab: Lab, system: System, count: int) -> None:
    """Have each photo answered. Then list the chat, and branch it in its middle and at its end."""
    chat = (await wire.fetch(system.port, wire.request("POST /api/conversations", body={})))["id"]
    replies = []
    for number in range(count):
        photo = JPEG_START + random.randbytes(PHOTO_BYTES - len(JPEG_START))
        # A client may upload a file first, or send it inside the request.
        if number % 2:
            file = {"id": (await wire.fetch(system.port, wire.upload(photo, "image/jpeg")))["id"]}
        else:
            url = f"data:image/jpeg;base64,{base64.b64encode(photo).decode()}"
            file = {"mediaType": "image/jpeg", "url": url}
        replies.append(await _complete(system, sessionId=chat, prompt=str(BRIEF), files=[file]))
    page = wire.request(f"GET /api/conversations/{chat}/messages?limit=200")
    await asyncio.gather(wire.fetch(system.port, page), wire.fetch(system.port, page))
    await _complete(system, replaces=replies[-1]["id"])
    await _complete(system, replaces=replies[count // 2]["parentId"], prompt=str(BRIEF))
