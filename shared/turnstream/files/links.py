"""Links that open a file with no login, since an `<img>` sends no header.

A message stores only the file's path. Each reader gets that path with a grant, which is a time of
expiry and a signature. The route still checks that the file's conversation exists.
"""

import base64
import hmac
import re
import time

from msgspec.structs import replace

from turnstream.protocol.parts import FilePart, Part
from turnstream.settings import Settings
from turnstream.store import files as rows
from turnstream.store.database import Database
from turnstream.store.files import StoredFile

ROUTE = "/api/files"
MAX_LINK_CHARS = 2048

_LINK = re.compile(rf"(?P<base>[^?#]*){ROUTE}/(?P<id>[0-9a-f-]{{36}})(?P<grant>\?grant=[\w.-]+)?")
_GRANT = re.compile(r"([0-9]{1,12})\.[A-Za-z0-9_-]+")


def stored_part(file: StoredFile, media_type: str, name: str | None) -> FilePart:
    return FilePart(media_type, f"{ROUTE}/{file.id}", name, id=file.id, size=file.size)


def id_in(url: str) -> str | None:
    """The file that one of our links or paths names, whether or not its grant still holds."""
    link = _LINK.fullmatch(url) if len(url) <= MAX_LINK_CHARS else None
    if link is None or url.startswith("data:"):
        return None
    # Another service may have the same route, so a full URL is ours only if it has a grant.
    return link["id"] if link["grant"] or url.startswith("/") else None


class Signer:
    def __init__(self, secret: str, lifetime_s: float) -> None:
        self._key, self._period_s = secret.encode(), max(1, int(lifetime_s / 2))

    def grant(self, file_id: str) -> str:
        """It stays the same for half a lifetime, so that a browser can cache the file."""
        return self._signed(file_id, (int(time.time()) // self._period_s + 2) * self._period_s)

    def seconds_left(self, file_id: str, grant: str) -> float:
        """Zero for a grant that has expired, or that is not for this file."""
        parsed = _GRANT.fullmatch(grant)
        if parsed and hmac.compare_digest(grant, self._signed(file_id, int(parsed[1]))):
            return max(0, int(parsed[1]) - time.time())
        return 0

    def _signed(self, file_id: str, expires_at: int) -> str:
        signature = hmac.digest(self._key, f"{expires_at} {file_id}".encode(), "sha256")[:18]
        return f"{expires_at}.{base64.urlsafe_b64encode(signature).decode()}"


class Linker:
    """Makes links for one reader. `base` is where that reader finds the API."""

    def __init__(self, signer: Signer, base: str) -> None:
        self._signer, self._base = signer, base

    def url(self, file_id: str) -> str:
        return f"{self._base}{ROUTE}/{file_id}?grant={self._signer.grant(file_id)}"

    def file(self, part: FilePart) -> FilePart:
        return replace(part, url=self.url(part.id)) if part.id else part

    def parts(self, parts: list[Part]) -> list[Part]:
        return [self.file(part) if isinstance(part, FilePart) else part for part in parts]


class Links:
    """Reads the installation's secret when it is first needed, and keeps it."""

    def __init__(self, db: Database, settings: Settings) -> None:
        self._db, self._settings = db, settings
        self._signer: Signer | None = None

    async def signer(self) -> Signer:
        if self._signer is None:
            secret = await self._db.run(rows.link_secret)
            self._signer = Signer(secret, self._settings.file_link_s)
        return self._signer

    async def linker(self, base: str = "") -> Linker:
        """The setting `public_url` overrules `base`."""
        return Linker(await self.signer(), (self._settings.public_url or base).rstrip("/"))
