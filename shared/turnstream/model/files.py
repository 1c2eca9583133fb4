"""A user's attachments as chat-completions content. No URL is ever fetched."""

from typing import Any

from turnstream.protocol import data_urls
from turnstream.protocol.parts import FilePart
from turnstream.text import clean

MAX_TEXT_BYTES = 8 * 2**20
"""Of one message's text files. It is some two million tokens, and takes many times that memory."""
LEFT_OUT = "is left out"

_AUDIO = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}
_TEXT_ENDINGS = ("json", "xml", "yaml", "toml", "javascript", "sql", "x-sh")


def is_text(file: FilePart) -> bool:
    media_type = _essence(file)
    return media_type.startswith("text/") or media_type.endswith(_TEXT_ENDINGS)


def _essence(file: FilePart) -> str:
    return file.media_type.partition(";")[0].strip().lower()


def content_of(file: FilePart, *, takes_links: bool, text_bytes: int) -> dict[str, Any]:
    """`takes_links`: the provider fetches documents by URL, as all do images."""
    if file.id:  # a stored file that the worker had no room to load
        return note(file, LEFT_OUT)
    media_type = _essence(file)
    scheme = file.url[:8].partition(":")[0].lower()
    inline, linked = scheme == "data", scheme in ("http", "https")
    if inline and is_text(file):
        return _as_text(file, text_bytes) if text_bytes > 0 else note(file, LEFT_OUT)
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


def _as_text(file: FilePart, max_bytes: int) -> dict[str, Any]:
    # A multiple of four, so that base64 is cut between two groups.
    end = file.url.find(",") + 1 + data_urls.base64_size(max_bytes)
    try:
        _, data = data_urls.parse(file.url[:end])
    except ValueError:
        return note(file, "could not be read")
    encoding = "utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    text = clean(data.decode(encoding, "replace"))
    remark = "follows" if len(file.url) <= end else f"follows, cut short at {len(data)} bytes"
    return {"type": "text", "text": f"{note(file, remark)['text']}\n{text}"}
