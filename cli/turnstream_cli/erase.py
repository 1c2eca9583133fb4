"""`turnstream erase`"""

import argparse

from turnstream.backend import Backend
from turnstream.errors import SetupError
from turnstream.settings import Settings
from turnstream.store import migrate
from turnstream.turns import erasure
from turnstream_cli import process


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("owner")
    parser.add_argument("--yes", action="store_true", help="confirm: this cannot be undone")


def run(args: argparse.Namespace) -> None:
    settings = Settings.from_env()
    process.require(settings, "redis_url", "database_url")
    if not args.yes:
        raise SetupError(f"This erases all the data of {args.owner!r} for good. Add --yes.")

    async def erase(backend: Backend) -> None:
        await backend.db.run(migrate.check)
        count = await erasure.erase(backend, args.owner)
        print(f"Erased {count} conversation{'s' * (count != 1)} of {args.owner!r}.")

    process.run(settings, erase)
