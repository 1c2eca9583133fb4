"""The turnstream command with one thing broken on purpose: `rigs.py RIG COMMAND…`.

A rig changes only the child process that it runs in.
"""

import os
import signal
import sys

import sqlalchemy as sa
from msgspec.structs import replace

from turnstream.protocol import chain
from turnstream.protocol.entry import order
from turnstream.redis.queue import Queue
from turnstream.store import retries, turns
from turnstream.store.database import transaction
from turnstream.turns import endings
from turnstream_cli.main import main


def _signal_self(number):
    os.kill(os.getpid(), number)


def fence():
    """Any attempt may renumber, save and commit, superseded or not."""
    turns._MINE = turns._HELD = turns._MINE_ALONE = sa.and_(turns._THIS, turns._ME.is_not(None))


def gap():
    """A viewer takes any later entry for the next one."""
    advance = chain.advance

    def trusting(position, entries, *, whole):
        chained, last = [], position
        for item in entries:
            if order(item.id) > order(last):
                chained.append(replace(item, follows=last))
                last = item.id
        return advance(position, chained, whole=whole)

    chain.advance = trusting


def forget():
    """A retry starts from nothing, as a regenerate does."""
    retries.take_over = lambda db, old, new: new


def die_before_enqueue():
    async def enqueue(*_):
        _signal_self(signal.SIGKILL)

    Queue.enqueue = enqueue


def die_after_commit():
    commit = endings.commit

    async def commit_and_die(*args, **options):
        await commit(*args, **options)
        _signal_self(signal.SIGKILL)

    endings.commit = commit_and_die


def freeze_in_transaction():
    """Stop with a step written and the turn's row still locked."""
    save = turns.save

    def save_and_freeze(db, *args):
        with transaction(db):
            held = save(db, *args)
            _signal_self(signal.SIGSTOP)
        return held

    turns.save = save_and_freeze


if __name__ == "__main__":
    globals()[sys.argv.pop(1)]()
    sys.exit(main())
