"""Describes to OpenAPI the bodies that routes read and write with msgspec."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

import msgspec
from fastapi import FastAPI, Response

from turnstream.protocol.events import Event
from turnstream.protocol.parts import Part, Wire

START_REFUSALS = {
    204: "A repeat whose cursor is the terminal event",
    404: "`session_not_found`, `agent_not_found`, `file_not_found`",
    409: "`turn_in_progress`",
    413: "`body_too_large`, `prompt_too_large`, `file_too_large`, `files_too_large`",
    422: "`idempotency_conflict`",
    429: "`too_many_turns`, `too_many_unsent_files`",
    503: "`unavailable`, `queue_full`, `no_worker`",
}
UNKNOWN_CONVERSATION = {404: "`session_not_found`"}

_REF = "#/components/schemas/{name}"
_schemas: dict[str, Any] = {}
_HEADERS = {
    "Last-Event-ID": "Resume after the event with this id.",
    "Idempotency-Key": "A repeat with the same key and body joins the turn that it started.",
    "Prefer": "`respond-async` answers 202 at once.",
}
_CURSOR_QUERY = {
    "name": "lastEventId",
    "in": "query",
    "description": "For a client that cannot set `Last-Event-ID`. The header wins.",
    "schema": {"type": "string"},
}
_LOGINS = {
    "bearer": {"type": "http", "scheme": "bearer", "description": "A key or a JWT."},
    "owner": {
        "type": "apiKey",
        "in": "header",
        "name": "X-Turnstream-Owner",
        "description": "With the service key: the user on whose behalf it asks.",
    },
}


class Problem(Wire, frozen=True):
    """A refusal. `message` is there when the code does not name the cause."""

    error: str
    message: str | None = None
    session_id: str | None = None
    turn_id: str | None = None


def _json(shape: Any) -> dict[str, Any]:
    (schema,), components = msgspec.json.schema_components([shape], ref_template=_REF)
    _schemas.update(components)
    for kind in (*get_args(Event), *get_args(Part)):  # a newer version may add fields to these
        components.get(kind.__name__, {}).pop("additionalProperties", None)
    return {"application/json": {"schema": schema}}


def documented(
    answers: Mapping[int, Any],
    *,
    body: Any = None,
    raw_body: Mapping[str, Any] | None = None,
    stream: str | None = None,
    headers: Sequence[str] = (),
) -> dict[str, Any]:
    """Keywords for a route. An answer is a type, or the words for a refusal or an empty body."""
    responses: dict[int | str, Any] = {}
    refusals = {401: "`unauthorized`", 503: "`unavailable`, with `Retry-After`"}
    for status, answer in (refusals | dict(answers)).items():
        if isinstance(answer, str):
            content = {"content": _json(Problem)} if status >= 400 else {}
            responses[status] = {"description": answer, **content}
        else:
            responses[status] = {"content": _json(answer)}
    if stream:
        events = {"text/event-stream": {"schema": {"type": "string", "description": stream}}}
        responses[200].setdefault("content", {}).update(events)
    responses["4XX"] = {"description": "Any other refusal", "content": _json(Problem)}
    extra: dict[str, Any] = {}
    if headers:
        extra["parameters"] = [
            {"name": h, "in": "header", "description": _HEADERS[h], "schema": {"type": "string"}}
            for h in headers
        ]
    if "Last-Event-ID" in headers:
        extra["parameters"].append(_CURSOR_QUERY)
    if body:
        extra["requestBody"] = {"required": True, "content": _json(body)}
    if raw_body:
        content = {media_type: {"schema": schema} for media_type, schema in raw_body.items()}
        extra["requestBody"] = {"required": True, "content": content}
    extra["security"] = [{"bearer": []}, {"bearer": [], "owner": []}]
    return {
        "status_code": min(answers),
        "responses": responses,
        "response_class": Response,  # the default would promise JSON of every route
        "openapi_extra": extra,
    }


def describe(app: FastAPI) -> None:
    plain = app.openapi
    _schemas["Event"] = _json(Event)["application/json"]["schema"]

    def with_components() -> dict[str, Any]:
        document = plain()
        components = document.setdefault("components", {})
        components.setdefault("schemas", {}).update(_schemas)
        components["securitySchemes"] = _LOGINS
        return document

    app.openapi = with_components  # type: ignore[method-assign]
