"""Where a client finds this API, for the links that it is given."""

import re
from typing import Annotated
from urllib.parse import quote

from fastapi import Depends, Request
from starlette.datastructures import Headers
from starlette.types import Scope

_HOST = re.compile(r"([A-Za-z0-9_.-]{1,253}|\[[0-9A-Fa-f:.]{2,45}\])(:[0-9]{1,5})?")
_PREFIX = re.compile(r"(/[A-Za-z0-9_.~%-]{1,100}){1,10}")


def base_of(scope: Scope) -> str:
    """What goes before a route's path.

    A page on our own origin needs only the prefix, which no proxy's idea of the host can spoil.
    Anyone else gets a full URL. The headers may be forged, but they shape only their own answer.
    """
    headers = Headers(scope=scope)

    def told(name: str) -> str:
        """What the outermost proxy saw."""
        standard = re.search(rf'\b{name}="?([^";]+)', _first(headers.get("forwarded", "")), re.I)
        return _first(headers.get(f"x-forwarded-{name}", "")) or (standard[1] if standard else "")

    prefix, stripped = quote(scope.get("root_path", "")), told("prefix").rstrip("/")
    if _PREFIX.fullmatch(stripped) and not f"{prefix}/".startswith(f"{stripped}/"):
        prefix = stripped + prefix
    host = told("host") or headers.get("host", "")
    if headers.get("sec-fetch-site") == "same-origin" or not _HOST.fullmatch(host):
        return prefix
    secure = (told("proto") or scope.get("scheme", "")).lower() == "https"
    return f"{'https' if secure else 'http'}://{host}{prefix}"


def _first(values: str) -> str:
    return values.partition(",")[0].strip()


async def _base(request: Request) -> str:
    return base_of(request.scope)


Base = Annotated[str, Depends(_base)]
