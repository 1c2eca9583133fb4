"""`turnstream export`"""

import argparse
import sys

from turnstream.backend import Backend
from turnstream.errors import SetupError
from turnstream.ops import export
from turnstream.settings import Settings
from turnstream.store import migrate
from turnstream.text import to_json
from turnstream_cli import process


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("owner")


def run(args: argparse.Namespace) -> None:
    settings = Settings.from_env()
    process.require(settings, "database_url")

    async def write(backend: Backend) -> None:
        await backend.db.run(migrate.check)
        found = False
        async for record in export.records(backend, args.owner):
            found = True
            sys.stdout.buffer.write(to_json(record) + b"\n")
        if not found:
            raise SetupError(f"The owner {args.owner!r} has no conversations or files.")

    process.run(settings, write)
