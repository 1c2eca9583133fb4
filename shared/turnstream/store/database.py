"""Connections to PostgreSQL or SQLite."""

import asyncio
import contextlib
import hashlib
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Concatenate, ParamSpec, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.util import await_, greenlet_spawn

from turnstream.errors import Refusal
from turnstream.runtime.outage import Outage
from turnstream.settings import Settings
from turnstream.store import engines, failures, url
from turnstream.store.engines import TIMEOUT_S

P = ParamSpec("P")
T = TypeVar("T")

# A process that freezes in a transaction must not keep its turns' rows locked.
_BEGIN_POSTGRESQL = (
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '3s'"
)
_BEGIN_SQLITE = "BEGIN IMMEDIATE"  # a deferred one would lose updates to another process

_in_transaction: set[sa.Connection] = set()


class Database:
    def __init__(self, settings: Settings) -> None:
        text = settings.database_url or "sqlite:///turnstream.db"
        self.url = None if text.startswith("sqlite") else url.parse(text)
        """None for SQLite."""
        self._outage = Outage("The database")
        # SQLAlchemy's pool lets newcomers pass those who wait, so the queue for it is here.
        self._slots = asyncio.Semaphore(settings.database_pool_size)
        self._retired_at = -float("inf")
        self._thread: ThreadPoolExecutor | None = None
        if self.url is None:
            # SQLite takes one writer at a time anyway, so one thread does all its work.
            self._thread = ThreadPoolExecutor(1, "sqlite")
            self._engine = engines.sqlite(text)
        else:
            self._engine = engines.postgresql(self.url, settings.database_pool_size, TIMEOUT_S)
            sa.event.listen(self._engine, "checkout", self._replace_if_unfit)

    async def run(
        self, work: Callable[Concatenate[sa.Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Do `work` with each statement committed by itself, which saves two round trips."""

        def connected() -> T:
            with self._engine.connect() as connection:
                return work(connection, *args, **kwargs)

        return await self._guarded(connected, work)

    async def transact(
        self, work: Callable[Concatenate[sa.Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Do `work` in one transaction."""

        def connected() -> T:
            with self._engine.connect() as connection, transaction(connection):
                return work(connection, *args, **kwargs)

        return await self._guarded(connected, work)

    async def transact_at_length(self, work: Callable[[sa.Connection], T]) -> T:
        """Do `work` in one transaction, on a connection with no time limit for a statement."""
        if self.url is None:
            return await self.transact(work)
        engine = engines.postgresql(self.url, 1, None)

        def connected() -> T:
            try:
                with engine.connect() as connection, transaction(connection):
                    connection.exec_driver_sql("SET LOCAL statement_timeout = 0")
                    return work(connection)
            finally:
                engine.dispose()

        return await self._guarded(connected, work)

    async def close(self) -> None:
        await self._off_loop(self._engine.dispose)
        if self._thread:
            self._thread.shutdown()

    async def _guarded(self, work: Callable[[], T], what: object) -> T:
        try:
            async with asyncio.timeout(TIMEOUT_S if self._slots.locked() else None):
                await self._slots.acquire()
            try:
                result = await self._on_a_writable_session(work)
            finally:
                self._slots.release()
        except sa.exc.IntegrityError:
            raise  # callers use it to learn that they lost a race
        except failures.ERRORS as error:
            if failures.is_passing(error):
                raise self._outage.note(failures.from_driver(error)) from error
            name = getattr(what, "__qualname__", "its caller")
            raise self._outage.reject(f"the SQL in {name}", failures.describe(error)) from error
        self._outage.end()
        return result

    async def _on_a_writable_session(self, work: Callable[[], T]) -> T:
        """A session can stay read-only after the database takes writes again.

        It may have begun while writes were off, or lead to a primary that has been demoted. So a
        refused write retires every connection, and is tried once more on a new one.
        """
        try:
            return await self._off_loop(work)
        except failures.ERRORS as error:
            if not failures.is_read_only(error):
                raise
        self._retired_at = time.monotonic()
        return await self._off_loop(work)

    def _replace_if_unfit(self, connection: Any, record: Any, _: Any) -> None:
        first_used_at = record.info.setdefault("first_used_at", time.monotonic())
        # The driver notices a restart by itself, so this costs no round trip.
        if first_used_at < self._retired_at or connection.driver_connection.is_closed():
            raise sa.exc.DisconnectionError

    async def _off_loop(self, work: Callable[[], T]) -> T:
        if self._thread:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)
        return await greenlet_spawn(work)


@contextlib.contextmanager
def transaction(connection: sa.Connection) -> Iterator[None]:
    """Make the block's statements one change. Outside it, each commits by itself.

    Inside another such block, it is simply part of that one.
    """
    if connection in _in_transaction:
        yield
        return
    driver: Any = connection.connection.driver_connection
    on_postgresql = is_postgresql(connection)

    def execute(sql: str) -> None:
        result = driver.execute(sql)
        if on_postgresql:
            await_(result)

    refusal = None
    _in_transaction.add(connection)
    try:
        execute(_BEGIN_POSTGRESQL if on_postgresql else _BEGIN_SQLITE)
        try:
            yield
        except (Refusal, sa.exc.IntegrityError) as error:
            refusal = error
        execute("ROLLBACK" if refusal else "COMMIT")
    except BaseException:
        # Its state is unknown, and closing it rolls back whatever there is.
        connection.invalidate()
        raise
    finally:
        _in_transaction.remove(connection)
    if refusal:
        raise refusal


def is_postgresql(connection: sa.Connection) -> bool:
    return connection.dialect.name == "postgresql"


def lock(connection: sa.Connection, name: str) -> None:
    """Hold a named lock until the transaction ends. On SQLite every transaction is alone."""
    if is_postgresql(connection):
        key = int.from_bytes(hashlib.sha256(f"turnstream {name}".encode()).digest()[:7])
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(key)))


def upsert(dialect: sa.Dialect, table: sa.Table) -> postgresql.Insert | sqlite.Insert:
    """An INSERT that can take ON CONFLICT."""
    return (postgresql if dialect.name == "postgresql" else sqlite).insert(table)  # type: ignore[no-any-return]
