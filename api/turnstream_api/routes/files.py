"""Uploading, reading and deleting files."""

import mimetypes
from pathlib import PurePosixPath
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from turnstream.files import links, storage
from turnstream.protocol import data_urls
from turnstream.protocol.parts import Wire
from turnstream.store import files as rows
from turnstream.text import clean
from turnstream_api.auth.identity import OWNER, Asker, identify
from turnstream_api.http import address, multipart, requests
from turnstream_api.http.openapi import documented
from turnstream_api.http.responses import json
from turnstream_api.replica import Here

router = APIRouter(prefix=links.ROUTE, tags=["files"])

MAX_NAME_CHARS = 256
CACHE_S = 3600
"""How long a browser may go on showing a file after it has been deleted."""
UNKNOWN_FILE = {404: "`file_not_found`"}
# `curl -F` gives the first to all but a few kinds of file, and `curl --data-binary` the second.
_TYPES_THAT_SAY_NOTHING = (data_urls.UNKNOWN_TYPE, "application/x-www-form-urlencoded")
# Python 3.11 knows these only from the system's table, which a slim image lacks.
_NEWER_TYPES = {
    ".md": "text/markdown",
    ".webp": "image/webp",
    ".yaml": "application/yaml",
    ".yml": "application/yaml",
}
_BINARY = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"file": _BINARY}, "required": ["file"]}


class Uploaded(Wire, frozen=True, omit_defaults=False):
    id: str
    url: str
    media_type: str
    name: str | None
    size: int


@router.post(
    "",
    **documented(
        {
            201: Uploaded,
            408: "`request_timeout`",
            413: "`file_too_large`",
            429: "`too_many_unsent_files`, `too_many_uploads`",
        },
        raw_body={"multipart/form-data": _FORM, data_urls.UNKNOWN_TYPE: _BINARY},
    ),
)
async def upload_file(
    request: Request,
    asker: Asker,
    replica: Here,
    name: Annotated[str | None, Query(max_length=MAX_NAME_CHARS)] = None,
) -> Response:
    """Store the body, or the one file of a form. A turn can then name it as `{"id"}` in `files`."""
    claimed, limit = request.headers.get("content-type", ""), replica.settings.max_file_bytes
    is_form = claimed.lower().startswith("multipart/form-data")
    form = multipart.Form(claimed) if is_form else None
    declared = int(request.headers.get("content-length", 0))
    if declared > limit + is_form * multipart.OTHER_BYTES:
        raise storage.too_large(limit)
    size = 0

    def file_bytes_in(chunk: bytes) -> bytes:
        nonlocal size
        data = form.file_bytes_in(chunk) if form else chunk
        if (size := size + len(data)) > limit:
            raise storage.too_large(limit)
        if form and len(name or form.name or "") > MAX_NAME_CHARS:
            raise requests.invalid(f"A file's name may have at most {MAX_NAME_CHARS} characters.")
        return data

    linker = await replica.backend.links.linker(address.base_of(request.scope))
    async with replica.backend.files.writing(asker.owner, min(declared, limit)) as writer:
        await replica.uploads.pass_on(request, asker.owner, file_bytes_in, writer.write)
        if form:
            form.check_whole()
            name, claimed = name or form.name, form.media_type
        name = clean(name) if name else None
        file = await writer.finish(_media_type(claimed, name), name)
    return json(Uploaded(file.id, linker.url(file.id), file.media_type, file.name, file.size), 201)


def _media_type(claimed: str, name: str | None) -> str:
    """The name decides where the sender did not know the type."""
    media_type = data_urls.plain_type(claimed)
    if media_type and media_type.partition(";")[0] not in _TYPES_THAT_SAY_NOTHING:
        return media_type
    ending = PurePosixPath(name or "").suffix.lower()
    guessed, packing = mimetypes.guess_type(f"file{ending}")
    guessed = _NEWER_TYPES.get(ending, guessed)
    return guessed if guessed and not packing else data_urls.UNKNOWN_TYPE


@router.head("/{file_id}", include_in_schema=False)
@router.get("/{file_id}", **documented({200: "The bytes", 206: "A `Range` of them"} | UNKNOWN_FILE))
async def get_file(file_id: str, request: Request, replica: Here, grant: str = "") -> Response:
    """The file, for its owner, or with no login for a link whose `grant` has not expired."""
    file_id = clean(file_id)
    left_s = grant and (await replica.backend.links.signer()).seconds_left(file_id, grant)
    try:
        # Asked even with a grant, so that a link is of no use to another who is logged in.
        owner = (await identify(request)).owner
    except Exception:  # a host app's login refuses with exceptions of its own
        if not left_s:
            raise
        owner = None
    file = await replica.db.run(rows.readable, file_id)
    if file is None or owner not in (None, file.owner):
        raise storage.not_found()
    setattr(request.state, OWNER, file.owner)
    headers = {"cache-control": "no-store"}
    if left_s:
        headers["cache-control"] = f"private, max-age={min(int(left_s), CACHE_S)}"
        headers["cross-origin-resource-policy"] = "cross-origin"
    return replica.downloads.response(request, file, headers)


@router.delete("/{file_id}", **documented({204: "Removed", 409: "`file_in_use`"} | UNKNOWN_FILE))
async def delete_file(file_id: str, asker: Asker, replica: Here) -> Response:
    """Remove a file that is in no message."""
    await replica.backend.files.delete_unsent(asker.owner, file_id)
    return Response(status_code=204)
