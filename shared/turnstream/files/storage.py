"""Writing, reading and removing files, a piece at a time.

Each file's row says whether its bytes are in SQL or in the bucket, so files that were stored before
a bucket was set stay readable. No connection is held between two pieces.
"""

import asyncio
import contextlib
import hashlib
from collections.abc import AsyncIterator, Iterable
from datetime import timedelta
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from sqlalchemy.exc import IntegrityError

from turnstream.errors import Conflict, NotFound, Refusal, SetupError, Unavailable
from turnstream.protocol.message import new_id
from turnstream.runtime.outage import Outage
from turnstream.settings import Settings
from turnstream.store import files as rows
from turnstream.store.database import Database
from turnstream.store.files import StoredFile
from turnstream.store.schema import now

if TYPE_CHECKING:
    from turnstream.files.bucket import Bucket

PIECE_BYTES = 2**20
"""Objects in the bucket are found by this size, so it cannot change."""
AT_ONCE_IN_BUCKET = 16


def not_found() -> Refusal:
    return NotFound("file_not_found")


def too_large(limit: int) -> Refusal:
    return Refusal(413, "file_too_large", f"A file may have at most {limit} bytes.")


class _Gate:
    """Lets in so many at once, of which one owner may have half."""

    def __init__(self, places: int) -> None:
        self._share = max(1, places // 2)
        self._all = asyncio.Semaphore(max(1, places))
        self._of = WeakValueDictionary[str, asyncio.Semaphore]()

    @contextlib.asynccontextmanager
    async def entered(self, owner: str) -> AsyncIterator[None]:
        async with self._of.setdefault(owner, asyncio.Semaphore(self._share)), self._all:
            yield


class Files:
    def __init__(self, db: Database, settings: Settings) -> None:
        self.db, self.settings = db, settings
        self.bucket = _open_bucket(settings) if settings.bucket_url else None
        # Pieces leave half of the database's connections to turns.
        self._sql_gate = _Gate(settings.database_pool_size // 2)
        self._bucket_gate = _Gate(AT_ONCE_IN_BUCKET)
        self._mistakes = Outage("This process")

    @contextlib.asynccontextmanager
    async def writing(
        self, owner: str, expected_bytes: int, *, limited: bool = True
    ) -> AsyncIterator["Writer"]:
        """A new file, which is removed unless the block finishes it.

        If `limited`, it must fit among the owner's unsent files. If this process dies, the purge
        removes what it wrote.
        """
        file = StoredFile(new_id(), owner, "", size=expected_bytes, in_bucket=bool(self.bucket))
        writer = Writer(self, file, limited)
        try:
            await writer.begin()
            yield writer
        finally:
            if not writer.finished:
                with contextlib.suppress(Unavailable):
                    async with self._sql_gate.entered(owner):
                        await self.db.transact(rows.remove, [file])
                    await self._delete_pieces([file])

    async def put(
        self, owner: str, data: bytes, media_type: str, name: str | None, *, made: bool = False
    ) -> StoredFile:
        """Store bytes for a message, unless the owner has them already.

        A file that an agent has `made` needs no room among the unsent ones. It is there to be
        downloaded, so it is shared only with a file of the same name.
        """
        if len(data) > self.settings.max_file_bytes:
            raise too_large(self.settings.max_file_bytes)
        hashed = hashlib.sha256
        digest = hashed(data) if len(data) < PIECE_BYTES else await asyncio.to_thread(hashed, data)
        wanted = StoredFile("", owner, media_type, name, digest=digest.hexdigest())
        if stored := await self.db.run(rows.same_as, wanted, made):
            return stored
        async with self.writing(owner, len(data), limited=not made) as writer:
            for start in range(0, len(data), PIECE_BYTES):
                await writer.write(data[start : start + PIECE_BYTES])
            return await writer.finish_unless_stored(media_type, name, by_name=made)

    async def read(self, file: StoredFile, start: int, length: int) -> bytes:
        """At least one byte and at most `length`. It stops at the end of a piece."""
        offset = start % PIECE_BYTES
        length = min(length, PIECE_BYTES - offset, file.size - start)
        async with self.gate(file):
            if not file.in_bucket:
                data = await self.db.run(rows.read, file.id, start, length)
            elif self.bucket:
                data = await self.bucket.read(file.id, start - offset, offset, length)
            else:
                raise self._mistakes.reject("a file in a bucket", "set TURNSTREAM_BUCKET_URL")
        if not data:
            raise not_found()
        return data

    async def pieces(self, file: StoredFile) -> AsyncIterator[tuple[int, bytes]]:
        """Each piece with its offset."""
        start = 0
        while start < file.size:
            piece = await self.read(file, start, PIECE_BYTES)
            yield start, piece
            start += len(piece)

    def gate(self, file: StoredFile) -> contextlib.AbstractAsyncContextManager[None]:
        return (self._bucket_gate if file.in_bucket else self._sql_gate).entered(file.owner)

    async def delete_unsent(self, owner: str, file_id: str) -> None:
        if gone := await self.db.transact(rows.remove_if_unattached, owner, file_id):
            await self._delete_pieces(gone)
        elif (file := await self.db.run(rows.readable, file_id)) and file.owner == owner:
            message = "A message has this file. It goes when its last conversation is deleted."
            raise Conflict("file_in_use", message)
        else:
            raise not_found()

    async def purge(self) -> None:
        """Remove the files that are due and that no message has."""
        while (gone := await self.db.transact(rows.review)) is not None:
            await self._delete_pieces(gone)
        while self.bucket and (ids := await self.db.run(rows.left_in_bucket)):
            for file_id in ids:
                await self.bucket.delete(file_id)
            await self.db.run(rows.note_gone_from_bucket, ids)

    async def erase(self, owner: str) -> None:
        while gone := await self.db.transact(rows.remove_some_of_owner, owner):
            await self._delete_pieces(gone)

    async def _delete_pieces(self, gone: Iterable[StoredFile]) -> None:
        """If the bucket is away, a later purge finds the note that removing the row has left."""
        with contextlib.suppress(Unavailable):
            for file in gone:
                if file.in_bucket and self.bucket:
                    await self.bucket.delete(file.id)


class Writer:
    def __init__(self, files: Files, file: StoredFile, limited: bool) -> None:
        self.finished = False
        self._files, self._db, self._file, self._limited = files, files.db, file, limited
        self._written, self._hash = 0, hashlib.sha256()

    async def begin(self) -> None:
        async with self._files.gate(self._file):
            await self._db.run(rows.begin, self._file)
            await self._check_room()

    async def write(self, data: bytes | bytearray) -> None:
        """Store the first `PIECE_BYTES` of the data. Only a file's last piece may be shorter."""
        file, bucket = self._file, self._files.bucket
        async with self._files.gate(file):
            piece, start = bytes(data[:PIECE_BYTES]), self._written
            self._written += len(piece)
            self._hash.update(piece)
            self._file = file._replace(size=max(file.size, self._written))
            if not await self._db.run(rows.keep_writing, file.id, self._file.size):
                raise not_found()
            if self._written > max(file.size, rows.LEAST_CHARGE):
                await self._check_room()
            try:
                if bucket:
                    await bucket.write(file.id, start, piece)
                else:
                    await self._db.run(rows.add_chunk, file.id, start, piece)
            except IntegrityError:  # its owner has just been erased
                raise not_found() from None

    async def finish(self, media_type: str, name: str | None) -> StoredFile:
        review_at = now() + timedelta(seconds=self._files.settings.unsent_file_s)
        whole = self._whole(media_type, name)
        return self._outcome(await self._db.run(rows.finish, whole, review_at))

    async def finish_unless_stored(
        self, media_type: str, name: str | None, *, by_name: bool
    ) -> StoredFile:
        whole = self._whole(media_type, name)
        return self._outcome(await self._db.transact(rows.finish_unless_stored, whole, by_name))

    def _whole(self, media_type: str, name: str | None) -> StoredFile:
        digest, size = self._hash.hexdigest(), self._written
        return self._file._replace(media_type=media_type, name=name, size=size, digest=digest)

    def _outcome(self, stored: StoredFile | None) -> StoredFile:
        if stored is None:
            raise not_found()
        self.finished = stored.id == self._file.id
        return stored

    async def _check_room(self) -> None:
        """It counts after its own row is written, so uploads side by side cannot all slip in."""
        settings = self._files.settings
        limit = max(settings.max_unsent_bytes, settings.max_file_bytes)
        if self._limited and await self._db.run(rows.unsent_bytes, self._file.owner) > limit:
            message = (
                f"Files that are in no message may take {limit} bytes for each owner, and each"
                f" counts as at least {rows.LEAST_CHARGE}. Send or delete some of them."
            )
            raise Refusal(429, "too_many_unsent_files", message)


def _open_bucket(settings: Settings) -> "Bucket":
    try:
        from turnstream.files.bucket import Bucket
    except ImportError:
        raise SetupError("TURNSTREAM_BUCKET_URL needs the extra `turnstream[s3]`.") from None
    return Bucket(settings)
