"""Probes. They need no login."""

import asyncio
from typing import Literal

from fastapi import APIRouter, Response

from turnstream.errors import Rejected, SetupError
from turnstream.redis.client import TIMEOUT_S
from turnstream.store import migrate
from turnstream_api.http.responses import json
from turnstream_api.replica import Here

router = APIRouter(tags=["health"])


@router.get("/healthz")
async def healthz() -> Response:
    """The process is alive."""
    return json({"status": "ok"})


@router.get("/readyz", responses={503: {"description": "Not ready. The body says why."}})
async def readyz(replica: Here, outages: Literal["fail", "pass"] = "fail") -> Response:
    """The database is migrated and answers, Redis takes writes, and this replica is staying.

    With `outages=pass`, a service that is away or full is no failure, since the replica still has
    answers to give. An old schema is one, and so is a Redis that refuses its login or its rights.
    """
    errors = await asyncio.gather(
        asyncio.wait_for(replica.db.run(migrate.check), TIMEOUT_S),
        replica.backend.redis.check_writable(),
        return_exceptions=True,
    )
    states = {
        name: _state(error) for name, error in zip(("database", "redis"), errors, strict=True)
    }
    ready = not replica.draining and set(states.values()) == {"ok"}
    status = "ok" if ready else "draining" if replica.draining else "unavailable"
    if outages == "pass":
        ready = not (replica.draining or any(isinstance(e, SetupError | Rejected) for e in errors))
    return json({"status": status} | states, 200 if ready else 503)


def _state(result: object) -> str:
    if isinstance(result, SetupError):
        return "not migrated"
    return "unavailable" if isinstance(result, BaseException) else "ok"
