"""The operator's log. Records carry the turn's id, and never a message's text or a key.

An exception may quote a message, so its text is left out unless `log_exception_text` asks for it.
"""

import json
import logging
import re
import traceback
from collections.abc import Iterator
from contextvars import ContextVar
from datetime import UTC, datetime

from opentelemetry import trace

from turnstream.errors import SetupError, Unavailable
from turnstream.settings import Settings, variable

current_turn: ContextVar[str | None] = ContextVar("turn", default=None)

MIN_SECRET_CHARS = 8
"""A shorter one would blank out ordinary words."""
# What these say is about code or services, so it is always shown.
_QUOTABLE = (ImportError, SetupError, Unavailable)
_SHOW_TEXT = f"{variable('log_exception_text')}=true"
_URL_PASSWORD = r"(?<=://)[^/\s@]*:[^/\s]*(?=@)|(?<=password=)[^&\s]+"
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def set_up_logging(settings: Settings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(settings))
    # Forced, because an agents file may have configured logging as it was imported.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    for package in ("turnstream", "turnstream_api", "turnstream_worker", "turnstream_cli"):
        logging.getLogger(package).setLevel(settings.log_level.upper())


class Formatter(logging.Formatter):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._as_json = settings.log_format == "json"
        self._quotes_all = settings.log_exception_text
        secrets = sorted(_secrets(settings), key=len, reverse=True)
        self._secrets = re.compile("|".join([*map(re.escape, secrets), _URL_PASSWORD]))

    def format(self, record: logging.LogRecord) -> str:
        error = record.exc_info[1] if record.exc_info else None
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        message = self._hide(self._message(record, error))
        stack = self._hide("".join(self._stack(error, set()))) if error else ""
        turn_id = current_turn.get()
        if str(record.msg).startswith("turn %s") and isinstance(record.args, tuple):
            turn_id = str(record.args[0])
        if self._as_json:
            span = trace.get_current_span().get_span_context()
            fields = {
                "time": time,
                "level": record.levelname.lower(),
                "logger": record.name,
                "message": message,
                "turnId": turn_id,
                "traceId": span.is_valid and trace.format_trace_id(span.trace_id),
                "exception": stack,
            }
            return json.dumps({name: value for name, value in fields.items() if value})
        if turn_id and turn_id not in message:
            message = f"turn {turn_id}: {message}"
        # Only a record's first line starts at the margin, so no text can pass for another record.
        below = [f"  {line}" for line in stack.split("\n")[:-1]]
        return "\n".join(map(_printable, [f"{time} {record.levelname} {message}", *below]))

    def _message(self, record: logging.LogRecord, error: BaseException | None) -> str:
        if error is None or self._quotes_all:
            return record.getMessage().rstrip()
        # arq passes the exception as an argument too, and asyncio adds lines with its repr.
        if record.args and isinstance(record.args, tuple):
            args = tuple("…" if arg is error else arg for arg in record.args)
            return (str(record.msg) % args).rstrip()
        return record.getMessage().partition("\n")[0]

    def _stack(self, error: BaseException, seen: set[int]) -> Iterator[str]:
        if id(error) in seen:
            return
        seen.add(id(error))
        context = None if error.__suppress_context__ else error.__context__
        members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        for earlier in (error.__cause__ or context, *members):
            if earlier is not None:
                yield from self._stack(earlier, seen)
        yield "Traceback (most recent call last):\n"
        yield from traceback.format_tb(error.__traceback__)
        if self._quotes_all or isinstance(error, _QUOTABLE):
            yield from traceback.format_exception_only(error)
        else:
            yield f"{type(error).__qualname__}: [hidden unless {_SHOW_TEXT}]\n"

    def _hide(self, text: str) -> str:
        return self._secrets.sub("[hidden]", text)


def _secrets(settings: Settings) -> list[str]:
    secrets = [
        *settings.owner_by_key,
        *(settings.webhook_secret or "").replace(",", " ").split(),
        settings.service_key,
        settings.jwt_secret,
        settings.openai_api_key,
        settings.metrics_key,
        settings.webhook_url,
    ]
    return [secret for secret in secrets if secret and len(secret) >= MIN_SECRET_CHARS]


def _printable(line: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], line)
