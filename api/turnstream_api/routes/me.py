"""Tells a client whom its credentials name, which it cannot read from a key or a cookie."""

from fastapi import APIRouter, Response

from turnstream.protocol.parts import Wire
from turnstream_api.auth.identity import Asker
from turnstream_api.http.openapi import documented
from turnstream_api.http.responses import json

router = APIRouter(tags=["login"])


class Me(Wire, frozen=True):
    owner: str


@router.get("/api/me", **documented({200: Me}))
async def get_me(asker: Asker) -> Response:
    """The owner that this request is logged in as."""
    return json(Me(asker.owner))
