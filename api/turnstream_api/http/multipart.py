"""Takes the one file out of a `multipart/form-data` body as it arrives."""

import re
from urllib.parse import unquote_to_bytes

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from turnstream.errors import Refusal

MAX_FIELDS = 100
OTHER_BYTES = 2**20
"""What a form may have beside its file: boundaries, headers, and fields, which are ignored."""

_EXTENDED_NAME = re.compile(rb""";\s*filename\*=utf-8'[\w-]*'([^;"\s]*)""", re.IGNORECASE)


def _invalid(problem: str) -> Refusal:
    return Refusal(400, "invalid_request", f"The form {problem}.")


def _file_name(disposition: bytes) -> bytes | None:
    """In UTF-8. None for a field that is no file."""
    # .NET sends a name that is not ASCII in this form, and garbles the plain one beside it.
    if extended := _EXTENDED_NAME.search(disposition):
        return unquote_to_bytes(extended[1])
    name = parse_options_header(disposition)[1].get(b"filename")
    # Browsers and curl escape only quotes and line ends.
    return name and name.replace(b"%22", b'"')


class Form:
    """`name` and `media_type` are known once the file has begun."""

    def __init__(self, content_type: str) -> None:
        self.name: str | None = None
        self.media_type = ""
        self._headers: list[tuple[bytearray, bytearray]] = []
        self._data: list[bytes] = []
        self._fields = self._other_bytes = 0
        self._in_file = self._ended = False
        if not (boundary := parse_options_header(content_type)[1].get(b"boundary")):
            raise _invalid("has no boundary in its Content-Type")
        try:
            self._parser = MultipartParser(
                boundary,
                {
                    "on_part_begin": self._begin_part,
                    "on_header_begin": lambda: self._headers.append((bytearray(), bytearray())),
                    "on_header_field": lambda data, a, b: self._headers[-1][0].extend(data[a:b]),
                    "on_header_value": lambda data, a, b: self._headers[-1][1].extend(data[a:b]),
                    "on_headers_finished": self._read_headers,
                    "on_part_data": self._take,
                    "on_end": self._end,
                },
            )
        except FormParserError:
            raise _invalid("has a boundary that is too long") from None

    def file_bytes_in(self, chunk: bytes) -> bytes:
        try:
            self._parser.write(chunk)
        except FormParserError:
            raise _invalid("is not well-formed multipart data") from None
        data = b"".join(self._data)
        self._data.clear()
        self._other_bytes += len(chunk) - len(data)
        if self._other_bytes > OTHER_BYTES:
            raise _invalid(f"may have at most {OTHER_BYTES} bytes beside its file")
        return data

    def check_whole(self) -> None:
        if not self._ended:
            raise _invalid("ends before its last boundary")
        if self.name is None:
            raise _invalid("has no file. Send a field that has a `filename`")

    def _begin_part(self) -> None:
        self._headers.clear()
        self._fields += 1
        if self._fields > MAX_FIELDS:
            raise _invalid(f"may have at most {MAX_FIELDS} fields")

    def _read_headers(self) -> None:
        headers = {bytes(name).lower(): bytes(value) for name, value in self._headers}
        name = _file_name(headers.get(b"content-disposition", b""))
        self._in_file = name is not None
        if name is not None:
            if self.name is not None:
                raise _invalid("has more than one file. Send each in a request of its own")
            self.name = name.decode(errors="replace")
            self.media_type = headers.get(b"content-type", b"").decode("latin-1")

    def _take(self, data: bytes, start: int, end: int) -> None:
        if self._in_file:
            self._data.append(data[start:end])

    def _end(self) -> None:
        self._ended = True
