"""`data:` URLs and media types, as clients send them."""

import binascii
import re
from urllib.parse import unquote, unquote_to_bytes

UNKNOWN_TYPE = "application/octet-stream"
MAX_TYPE_CHARS = 256
MAX_HEADER_CHARS = 2048
SLICE_BYTES = 2**16

_TOKEN = r"[A-Za-z0-9!$&^_.+*-]+"
_TYPE, _PARAMETER = re.compile(f"{_TOKEN}/{_TOKEN}"), re.compile(f"{_TOKEN}={_TOKEN}")
# A browser's recording has a type such as `video/webm;codecs=vp8,opus`, and FileReader puts that
# comma into the URL unescaped.
_HEADER_WITH_CODECS = re.compile(r"(?>[^,]*?codecs=)[^;]*+;(?:[^;,]*+;)*+base64,", re.IGNORECASE)
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")


def plain_type(claimed: str) -> str | None:
    """The media type in a form that is safe in a header and in a `data:` URL, if it is one."""
    essence, *parameters = (piece.strip() for piece in claimed[:MAX_HEADER_CHARS].split(";"))
    if len(essence) > MAX_TYPE_CHARS or not _TYPE.fullmatch(essence):
        return None
    unquoted = (parameter.replace('"', "") for parameter in parameters)
    whole = ";".join([essence.lower(), *filter(_PARAMETER.fullmatch, unquoted)])
    return whole if len(whole) <= MAX_TYPE_CHARS else essence.lower()


def parse(url: str) -> tuple[str | None, bytes]:
    """The URL's own media type, if it has one, and its bytes. A `ValueError` names the fault."""
    recording = _HEADER_WITH_CODECS.match(url, 0, MAX_HEADER_CHARS)
    comma = recording.end() - 1 if recording else url.find(",", 0, MAX_HEADER_CHARS)
    if comma < 0:
        raise ValueError("it has no comma after its media type")
    header = unquote(url[len("data:") : comma])
    data = _unescaped(url[comma + 1 :].encode())
    if header.rpartition(";")[2].strip().lower() == "base64":
        data = _from_base64(data)
    return plain_type(header), data


def _unescaped(data: bytes) -> bytes:
    """In slices, because the library takes some 50 bytes of memory for each escape."""
    if b"%" not in data:
        return data
    pieces, start = [], 0
    while start < len(data):
        end = start + SLICE_BYTES
        if end < len(data) and (escape := data.rfind(b"%", end - 2, end)) >= 0:
            end = escape
        pieces.append(unquote_to_bytes(data[start:end]))
        start = end
    return b"".join(pieces)


def _from_base64(data: bytes) -> bytes:
    """Encoders differ in line breaks, padding and two letters, and all their forms are taken."""
    digits = data.translate(_FROM_URL_SAFE, b" \t\r\n\f").rstrip(b"=")
    try:
        return binascii.a2b_base64(digits + b"=" * (-len(digits) % 4), strict_mode=True)
    except binascii.Error:
        raise ValueError("its base64 is cut short, or has other characters in it") from None


def base64_size(size: int) -> int:
    return (size + 2) // 3 * 4
