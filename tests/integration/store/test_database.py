"""Migrations, and database URLs as hosts hand them out."""

import asyncio
import shutil

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from tests.harness.cluster import TURNSTREAM, environment
from tests.harness.link import Link
from tests.harness.processes import Process, eventually, free_port
from tests.harness.services import Postgres
from tests.harness.tls import BY_NAME, write_certificate
from turnstream.backend import open_backend
from turnstream.errors import SetupError, Unavailable
from turnstream.settings import Settings
from turnstream.store import engines, migrate
from turnstream.store.schema import metadata


async def transact(url, work):
    async with open_backend(Settings(database_url=url)) as backend:
        return await backend.db.transact(work)


def layout(db):
    """What Alembic's comparison leaves out: the conditions of partial indexes."""
    if db.dialect.name == "sqlite":
        query = "SELECT sql FROM sqlite_master WHERE type = 'index' AND sql IS NOT NULL"
    else:
        query = "SELECT indexdef FROM pg_indexes WHERE schemaname = 'public'"
    return sorted(db.scalars(sa.text(query)))


async def test_the_migrations_make_exactly_the_schema(urls):
    def compare(db):
        with pytest.raises(SetupError, match="turnstream migrate"):
            migrate.check(db)
        migrate.migrate(db)
        migrate.check(db)
        options = {"version_table": migrate.VERSION_TABLE, "compare_server_default": True}
        assert compare_metadata(MigrationContext.configure(db, opts=options), metadata) == []
        migrated = layout(db)
        metadata.drop_all(db)
        metadata.create_all(db)
        assert layout(db) == migrated

    await transact(urls[1], compare)


async def test_migrating_from_several_places_at_once_and_again_is_safe(urls, tmp_path):
    options = {"env": environment(database_url=urls[1]), "cwd": tmp_path}
    runs = [Process([*TURNSTREAM, "migrate"], tmp_path / f"{n}.log", **options) for n in range(3)]
    try:
        for run in runs:
            run.spawn()
        await eventually(lambda: not any(run.alive for run in runs), 90)
    finally:
        for run in runs:
            run.kill()

    assert [run.popen.returncode for run in runs] == [0] * 3, [run.output for run in runs]
    await transact(urls[1], migrate.migrate)
    assert await transact(urls[1], migrate.version) == migrate.LATEST


def is_encrypted(db):
    return db.scalar(sa.text("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"))


async def test_a_hosts_url_works_and_its_sslmode_is_honoured(need, monkeypatch):
    need("initdb")
    server = await asyncio.to_thread(
        Postgres, "-l", "--ssl_cert_file=../tls", "--ssl_key_file=../tls"
    )
    try:
        root = write_certificate(server.folder / "tls", BY_NAME)
        shutil.chown(root, (server.folder / "data").owner())
        (server.folder / "data/pg_hba.conf").write_text(
            "host all app all scram-sha-256\nhost all postgres all trust\n"
        )
        await server.start()
        server.sql("CREATE ROLE app LOGIN PASSWORD 'p@ss/w:rd +%'")
        login = "app:p%40ss%2Fw%3Ard%20+%25"
        by_address, by_name = (
            f"{login}@{h}:{server.port}/postgres" for h in ("127.0.0.1", "localhost")
        )
        verified = f"sslmode=verify-full&sslrootcert={root}"
        encrypted = {
            f"postgres://{by_address}": True,
            f"postgres://{by_address}?sslmode=disable": False,
            f"postgresql://{by_address}?sslmode=require&channel_binding=require": True,
            f"postgresql+asyncpg://{by_address}?sslmode=require&connect_timeout=10": True,
            f"postgresql://{by_name}?{verified}&application_name=chat": True,
            f"postgresql+asyncpg://{by_address}?ssl=require": True,
            f"postgresql+asyncpg://{by_address}?ssl=false": False,
            f"postgres://{by_address}?keepalives=1&keepalives_idle=30&schema=public": True,
            f"postgres://{by_address}?sslmode=require&supa=base-pooler.x": True,
            f"postgres://{by_name}?sslrootcert=system": True,
            f"postgres://{by_name}?sslmode=verify-full": True,
            f"postgres://{by_name}?sslaccept=strict&connection_limit=1": True,
        }
        with pytest.raises(Unavailable):
            await transact(f"postgres://{by_name}?sslrootcert=system", is_encrypted)
        monkeypatch.setenv("SSL_CERT_FILE", str(root))

        assert {url: await transact(url, is_encrypted) for url in encrypted} == encrypted
        for checking in verified, "sslrootcert=system", "sslmode=require&sslrootcert=system":
            with pytest.raises(Unavailable):
                await transact(f"postgresql://{by_address}?{checking}", is_encrypted)
    finally:
        server.remove()


async def test_a_url_that_asks_for_tls_never_falls_back(database_url, tmp_path):
    root = write_certificate(tmp_path / "root.pem")
    binding = "channel_binding=require", "channel_binding=require&sslmode=prefer"
    for query in "sslmode=require", "ssl=true", *binding, f"sslrootcert={root}":
        with pytest.raises(Unavailable):
            await transact(f"{database_url}?{query}", is_encrypted)


async def test_the_schema_in_a_url_holds_the_tables_and_a_missing_one_is_named(
    postgres, database_url
):
    url = f"{database_url}?schema=My%20chat"
    with pytest.raises(SetupError, match="My chat"):
        await transact(url, migrate.migrate)

    postgres.sql('CREATE SCHEMA "My chat"', database_url)
    await transact(url, migrate.migrate)

    assert await transact(url, migrate.version) == migrate.LATEST
    assert await transact(database_url, migrate.version) is None


async def test_of_several_hosts_the_primary_is_found_past_dead_silent_and_standby_ones(
    postgres, database_url
):
    standby = await asyncio.to_thread(Postgres)
    try:
        (standby.folder / "data/standby.signal").touch()
        standby.spawn()
        await eventually(lambda: standby.printed("ready to accept read-only connections"))
        async with Link(postgres.port) as silent:
            silent.cut()
            ports = free_port(), silent.port, standby.port, postgres.port
            url = f"postgresql://postgres@{','.join(f'127.0.0.1:{p}' for p in ports)}/postgres"

            found = await transact(url, lambda db: db.scalar(sa.text("SHOW port")))
    finally:
        standby.remove()

    assert int(found) == postgres.port


async def test_a_migration_outlasts_the_time_limits_of_a_statement(
    postgres, database_url, tmp_path
):
    postgres.sql(
        f"""
        CREATE FUNCTION dawdle() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
            IF to_regclass('{migrate.VERSION_TABLE}') IS NULL THEN
                PERFORM pg_sleep({engines.TIMEOUT_S + 0.5});
            END IF;
        END $$;
        CREATE EVENT TRIGGER slow ON ddl_command_start EXECUTE FUNCTION dawdle();
        """,
        database_url,
    )
    env = environment(database_url=f"{database_url}?statement_timeout=5s")
    run = Process([*TURNSTREAM, "migrate"], tmp_path / "log", env=env, cwd=tmp_path).spawn()
    try:
        await eventually(lambda: not run.alive, 90)
    finally:
        run.kill()

    assert run.popen.returncode == 0, run.output
    assert await transact(database_url, migrate.version) == migrate.LATEST
