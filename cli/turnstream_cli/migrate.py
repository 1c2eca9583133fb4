"""`turnstream migrate`"""

import argparse

import sqlalchemy as sa

from turnstream.backend import Backend
from turnstream.settings import Settings
from turnstream.store import migrate
from turnstream_cli import old_processes, process


def configure(_: argparse.ArgumentParser) -> None:
    """It takes no flags."""


def run(_: argparse.Namespace) -> None:
    settings = Settings.from_env()
    process.require(settings, "database_url")

    async def work(backend: Backend) -> None:
        await upgrade(backend)
        print(f"The schema is at version {await backend.db.run(migrate.version)}.")

    process.run(settings, work)


async def upgrade(backend: Backend) -> None:
    """Migrate, unless a process that could not go on afterwards is alive."""
    redis_answered = await old_processes.refuse_by_beats(backend)

    def work(db: sa.Connection) -> None:
        old_processes.refuse_by_queries(db, redis_answered)
        migrate.migrate(db)

    await backend.db.transact_at_length(work)
