"""An S3-compatible bucket. Only a process that has one set imports this module.

Each piece of a file is an object, `PREFIX/ID/OFFSET`. One multipart object would need a buffer of
5 MB for each upload, and a killed replica would leave parts that only a lifecycle rule removes.
"""

import contextlib
import re
import secrets
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from obstore import exceptions
from obstore.store import S3Store

from turnstream.runtime.outage import Outage
from turnstream.settings import Settings

TIMEOUT = timedelta(seconds=30)
_LASTING = (
    exceptions.PermissionDeniedError,
    exceptions.UnauthenticatedError,
    exceptions.NotFoundError,
    FileNotFoundError,
)


class Bucket:
    def __init__(self, settings: Settings) -> None:
        name, _, prefix = (settings.bucket_url or "").removeprefix("s3://").partition("/")
        given = {
            "endpoint": settings.bucket_endpoint,
            "region": settings.bucket_region,
            "access_key_id": settings.bucket_access_key,
            "secret_access_key": settings.bucket_secret_key,
        }
        config: Any = {key: value for key, value in given.items() if value}
        self._store = S3Store(
            name,
            prefix=prefix.strip("/") or None,
            config=config,
            client_options={
                "allow_http": (settings.bucket_endpoint or "").startswith("http://"),
                "timeout": TIMEOUT,
            },
            retry_config={"max_retries": 3, "retry_timeout": TIMEOUT},
        )
        self._outage = Outage("The bucket")

    async def write(self, file_id: str, start: int, piece: bytes) -> None:
        with self._guarded("a write"):
            await self._store.put_async(_key(file_id, start), piece, use_multipart=False)

    async def read(self, file_id: str, piece_start: int, offset: int, length: int) -> bytes:
        with self._guarded("a read"):
            key = _key(file_id, piece_start)
            return bytes(await self._store.get_range_async(key, start=offset, length=length))

    async def delete(self, file_id: str) -> None:
        with self._guarded("a delete"):
            async for batch in self._store.list(file_id, chunk_size=1000):
                await self._store.delete_async([item["path"] for item in batch])

    async def try_out(self) -> None:
        """Use each right that files need, on an object that is then gone."""
        name = f"check-{secrets.token_hex(8)}"
        await self.write(name, 0, b"check")
        await self.read(name, 0, 0, 1)
        await self.delete(name)

    @contextlib.contextmanager
    def _guarded(self, what: str) -> Iterator[None]:
        try:
            yield
        except _LASTING as error:
            raise self._outage.reject(what, _in_one_line(error)) from None
        except (exceptions.BaseError, OSError) as error:
            brief = OSError(_in_one_line(error))
            raise self._outage.note(brief) from brief
        self._outage.end()


def _key(file_id: str, start: int) -> str:
    return f"{file_id}/{start:012d}"


def _in_one_line(error: Exception) -> str:
    """The server's own code and words, if it answered. The library adds a dump of its state."""
    said = re.search(r"<Code>(.*?)</Code><Message>(.*?)</Message>", str(error))
    return f"{said[1]}: {said[2]}" if said else str(error).partition("\n")[0]
