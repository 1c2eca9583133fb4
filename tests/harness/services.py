"""Redis and PostgreSQL servers on free ports."""

import contextlib
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
import redis

from tests.harness.processes import Process, free_port

bare = False
"""Behave as if no program were installed. `pytest --bare` sets this."""


def program(name):
    """The path of an installed program, or None. Debian keeps some of them off PATH."""
    folders = [*sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True), "/usr/sbin"]
    return shutil.which(name, path=os.pathsep.join([*map(str, folders), os.environ["PATH"]]))


def need(name):
    """The path of a program. If it is not installed, the test is skipped."""
    return (not bare and program(name)) or pytest.skip(f"needs {name}")


class RedisServer(Process):
    """It keeps no data over a restart, unless `flags` has `--appendonly yes`."""

    def __init__(self, folder, *flags):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.folder = Path(folder) / f"redis-{self.port}"
        self.folder.mkdir()
        command = [need("redis-server"), "--port", self.port, "--bind", "127.0.0.1"]
        super().__init__(
            [*command, "--dir", self.folder, "--save", "", *flags], self.folder / "log"
        )

    def is_ready(self):
        return self.printed("Ready to accept connections")

    def call(self, *command):
        with redis.Redis.from_url(self.url, socket_timeout=5) as client:
            return client.execute_command(*command)


class Sentinel(RedisServer):
    def __init__(self, folder, master_port, *flags, config=""):
        super().__init__(folder, *flags)
        file = self.folder / "sentinel.conf"
        file.write_text(f"sentinel monitor chat 127.0.0.1 {master_port} 1\n{config}")
        self.command[1:1] = [str(file), "--sentinel"]

    def is_ready(self):
        return self.printed("+monitor")


class Postgres(Process):
    """`remove` ends it and deletes its files. Pass `durable` to keep fsync on."""

    template = None
    """The URL of a migrated database. Copying it is much quicker than migrating another."""

    def __init__(self, *flags, durable=False):
        need("initdb")  # before there is a folder to remove
        self.port = free_port()
        # Not under pytest's folder, which the unprivileged user may not enter.
        self.folder = Path(tempfile.mkdtemp(prefix="turnstream-postgres-"))
        options = {"cwd": self.folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            options["user"] = "nobody"
            shutil.chown(self.folder, "nobody")
        data = self.folder / "data"
        initdb = [need("initdb"), data, "-U", "postgres", "-A", "trust", "-E", "UTF8", "-N"]
        subprocess.run([*initdb, "--locale=C"], check=True, capture_output=True, **options)
        command = [need("postgres"), "-D", data, "-p", self.port, "-h", "127.0.0.1", "-k", ""]
        command += ["-N", 200, *flags] + ([] if durable else ["-F"])
        super().__init__(command, self.folder / "log", **options)

    def is_ready(self):
        return self.printed("ready to accept connections")

    def sql(self, statement, url=None):
        """Run SQL with psql, and return what it printed."""
        url = url or f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        command = [need("psql"), url, "-XqAt", "-v", "ON_ERROR_STOP=1", "-c", statement]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    def new_database(self, migrated=False):
        """The URL of an empty database. With `migrated`, of a copy of `template` if it is set."""
        name = f"test_{secrets.token_hex(6)}"
        source = self.template.rpartition("/")[2] if migrated and self.template else "template1"
        self.sql(f"CREATE DATABASE {name} TEMPLATE {source}")
        return f"postgresql://postgres@127.0.0.1:{self.port}/{name}"

    def drop(self, url):
        self.sql(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    async def crash(self):
        """End it with no checkpoint, so that the next start has to recover."""
        await self.terminate(number=signal.SIGQUIT)

    def remove(self):
        if self.alive:
            self.resume()
            self.popen.send_signal(signal.SIGQUIT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.popen.wait(5)
        self.kill()
        shutil.rmtree(self.folder)
