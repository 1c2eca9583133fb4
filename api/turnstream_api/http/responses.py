"""JSON answers, and the one place where errors become HTTP."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from turnstream.errors import Refusal
from turnstream.store.rows import Row
from turnstream.text import to_json

# A shared cache cannot tell that a cookie made an answer private.
_PRIVATE = {"cache-control": "no-store", "x-content-type-options": "nosniff"}


def json(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(to_json(value), status, {**_PRIVATE, **(headers or {})}, "application/json")


def turn_headers(request: Request, turn: Row) -> dict[str, str]:
    prefix = request.scope.get("root_path", "")
    return {"location": f"{prefix}/turn/{turn.id}", "x-turn-id": turn.id}


def refusal_headers(refusal: Refusal) -> dict[str, str]:
    if refusal.status == 401:
        return {"www-authenticate": "Bearer"}
    if refusal.status == 408:
        return {"connection": "close"}
    return {"retry-after": str(refusal.retry_after)} if refusal.retry_after else {}


def as_refusal(error: Exception) -> Refusal:
    match error:
        case Refusal():
            return error
        case RequestValidationError():
            problem = error.errors()[0]
            return Refusal(400, "invalid_request", f"{problem['loc'][-1]}: {problem['msg']}")
        case HTTPException():
            status = HTTPStatus(error.status_code)
            own_words = isinstance(error.detail, str) and error.detail != status.phrase
            return Refusal(status, status.name.lower(), error.detail if own_words else None)
        case ClientDisconnect():
            return Refusal(400, "invalid_json")
    return Refusal(500, "internal_error")


def refused(refusal: Refusal, headers: Mapping[str, str] | None = None) -> Response:
    body = {"error": refusal.code, **refusal.details}
    if refusal.message:
        body["message"] = refusal.message
    return json(body, refusal.status, refusal_headers(refusal) | dict(headers or {}))


async def _refuse(_: Request, error: Exception) -> Response:
    return refused(as_refusal(error), getattr(error, "headers", None))


def handle_errors(app: FastAPI) -> None:
    for kind in (Refusal, RequestValidationError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _refuse)
