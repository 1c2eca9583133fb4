"""A user's attachments as chat-completions content. No URL is ever fetched."""

import base64
from typing import Any
from urllib.parse import unquote_to_bytes

from turnstream.protocol.parts import FilePart
from turnstream.text import clean

_AUDIO = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}
_TEXT_ENDINGS = ("json", "xml", "yaml", "toml", "javascript", "sql", "x-sh")


def content_of(file: FilePart, *, takes_links: bool) -> dict[str, Any]:
    """`takes_links`: the provider fetches documents by URL, as all do images."""
    media_type = file.media_type.partition(";")[0].strip().lower()
    scheme = file.url[:8].partition(":")[0].lower()
    inline, linked = scheme == "data", scheme in ("http", "https")
    if inline and (media_type.startswith("text/") or media_type.endswith(_TEXT_ENDINGS)):
        return _as_text(file)
    if media_type.startswith("image/") and (inline or linked):
        return {"type": "image_url", "image_url": {"url": file.url}}
    if inline and media_type in _AUDIO:
        audio = {"data": file.url.partition(",")[2], "format": _AUDIO[media_type]}
        return {"type": "input_audio", "input_audio": audio}
    if inline or (linked and takes_links):
        name = file.name or f"file.{media_type.rpartition('/')[2]}"
        return {"type": "file", "file": {"filename": name, "file_data": file.url}}
    # Any other scheme, such as file:, would have the model's server read its own disk.
    return note(file, f"is at {file.url}" if linked else "is not available")


def note(file: FilePart, remark: str) -> dict[str, Any]:
    return {"type": "text", "text": f"[The attachment {file.name or file.media_type} {remark}]"}


def _as_text(file: FilePart) -> dict[str, Any]:
    header, _, payload = file.url.partition(",")
    data = unquote_to_bytes(payload)
    try:
        data = base64.b64decode(data + b"==") if header.lower().endswith(";base64") else data
    except ValueError:
        return note(file, "could not be read")
    encoding = "utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    text = clean(data.decode(encoding, "replace"))
    return {"type": "text", "text": f"{note(file, 'follows')['text']}\n{text}"}
