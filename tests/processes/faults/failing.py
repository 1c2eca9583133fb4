"""The turnstream command with a duty that fails on cue: `failing.py DOTTED.NAME COMMAND…`.

The cue is a file named `fail` in the working directory.
"""

import asyncio
import functools
import pkgutil
import sys
from pathlib import Path

from turnstream_cli.main import main


def on_cue(duty):
    @functools.wraps(duty)
    async def run(*args):
        task = asyncio.create_task(duty(*args))
        try:
            while not Path("fail").exists():
                await asyncio.sleep(0.02)
            raise RuntimeError("on cue")
        finally:
            task.cancel()

    return run


if __name__ == "__main__":
    owner, name = sys.argv.pop(1).rsplit(".", 1)
    owner = pkgutil.resolve_name(owner)
    setattr(owner, name, on_cue(getattr(owner, name)))
    sys.exit(main())
