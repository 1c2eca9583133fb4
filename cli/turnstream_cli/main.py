"""Reads the command line and `.env`, then runs one command."""

import argparse
import gc
import importlib
import os
import sys
from importlib.metadata import version

from dotenv import load_dotenv

from turnstream.errors import Rejected, SetupError, Unavailable
from turnstream.settings import variable

# Each is a module here, with `configure(parser)` and `run(args)`.
COMMANDS = {
    "dev": "run the API and a worker in one process, on loopback, with no login",
    "api": "run one API replica",
    "worker": "run one worker",
    "migrate": "bring the database schema up to date",
    "chat": "chat in the terminal",
    "status": "check the database, Redis, the workers and the queues",
    "smoke": "check that a deployment streams, resumes and stops",
    "export": "print all of one owner's data as JSON lines",
    "erase": "remove all of one owner's data for good",
}
# Flags that stand for a setting. They go into the environment, where child processes see them too.
SETTING_FLAGS = ("agents", "model", "openai_base_url", "metrics_port")


def main() -> None:
    # Collect garbage seldom: a collection stalls every stream, and imports make little to collect.
    gc.set_threshold(20_000, 20, 20)
    parser = argparse.ArgumentParser(prog="turnstream")
    parser.add_argument("--version", action="version", version=version("turnstream"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, about in COMMANDS.items():
        command = commands.add_parser(name, help=about, description=about)
        if sys.argv[1:2] == [name]:  # the others would only slow the start
            module = importlib.import_module(f"turnstream_cli.{name}")
            module.configure(command)
            command.set_defaults(run=module.run)
    args = parser.parse_args()
    for setting in SETTING_FLAGS:
        if value := getattr(args, setting, None):
            os.environ[variable(setting)] = value
    try:
        _load_env_file()
        args.run(args)
    except SetupError as error:
        sys.exit(f"turnstream: {error}")
    except Unavailable as error:
        sys.exit(f"turnstream: {explain(error)}")
    except BrokenPipeError:  # as in `turnstream export ada | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the flush at exit
        sys.exit(141)
    except KeyboardInterrupt:
        sys.exit(130)


def explain(error: Unavailable) -> str:
    if isinstance(error, Rejected):
        return str(error)
    cause = getattr(error.__cause__, "orig", error.__cause__)
    return f"{error} {str(cause or '') or 'It did not answer in time.'}"


def _load_env_file() -> None:
    try:
        load_dotenv(".env", encoding="utf-8-sig", interpolate=False)
    except ValueError:
        raise SetupError(".env is not UTF-8 text. Save it as UTF-8.") from None
