"""Bringing the schema up to date, and telling whether it is."""

from pathlib import Path

import sqlalchemy as sa

from turnstream.errors import SetupError
from turnstream.store.database import is_postgresql, lock

VERSION_TABLE = "turnstream_version"
_FOLDER = Path(__file__).with_name("migrations")
LATEST = max(path.name[:4] for path in (_FOLDER / "versions").glob("[0-9]*.py"))

_OWNER = sa.text(
    "SELECT CAST(CAST(relowner AS regrole) AS text) FROM pg_class"
    " WHERE oid = to_regclass('turnstream_messages')"
    " AND has_schema_privilege(relowner, relnamespace, 'CREATE')"
)
_GRANTS = sa.text(
    "SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE CAST(CAST(grantee AS regrole) AS text) END,"
    " string_agg(DISTINCT privilege_type, ', ')"
    " FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))"
    " WHERE oid = to_regclass('turnstream_messages') GROUP BY grantee"
)


def version(db: sa.Connection) -> str | None:
    if not sa.inspect(db).has_table(VERSION_TABLE):
        return None
    return db.scalar(sa.text(f"SELECT version_num FROM {VERSION_TABLE}"))  # type: ignore[no-any-return]


def _is_current(db: sa.Connection) -> bool:
    return (version(db) or "") >= LATEST


def check(db: sa.Connection) -> None:
    """A newer schema passes, because a deploy migrates while the old processes still run."""
    if not _is_current(db):
        raise SetupError("The database schema is not up to date. Run `turnstream migrate`.")


def migrate(db: sa.Connection) -> None:
    """Run this with `Database.transact_at_length`, since a large table can take hours.

    On a database that may be in use, call `turnstream_cli.migrate.upgrade` instead.
    """
    if _is_current(db):
        return
    if is_postgresql(db):
        db.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
        if db.scalar(sa.select(sa.func.current_schema())) is None:
            path = db.scalar(sa.select(sa.func.current_setting("search_path")))
            raise SetupError(
                f"No schema in {path} exists for this user. Create it, or change the schema or "
                "search_path in TURNSTREAM_DATABASE_URL."
            )
    # Slow to import. Most starts need none of it, and nobody should wait on the lock for it.
    from alembic import command
    from alembic.config import Config

    lock(db, "migrate")
    if _is_current(db):
        return
    config = Config(attributes={"connection": db})
    config.set_main_option("script_location", str(_FOLDER).replace("%", "%%"))
    if not (is_postgresql(db) and version(db)):
        command.upgrade(config, "head")
        return
    earlier = _tables(db)
    command.upgrade(config, "head")
    for table in _tables(db) - earlier:
        _pass_on_rights(db, table)


def _tables(db: sa.Connection) -> set[str]:
    query = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
    return {name for name in db.scalars(sa.text(query)) if name.startswith("turnstream_")}


def _pass_on_rights(db: sa.Connection, table: str) -> None:
    """Give a new table the owner and grants of the messages, so that a limited user goes on."""
    if owner := db.scalar(_OWNER):
        db.exec_driver_sql(f"ALTER TABLE {table} OWNER TO {owner}")
    for role, privileges in db.execute(_GRANTS).all():
        # A role that only reads, as for reports, must not get the key that signs links to files.
        if table != "turnstream_secrets" or "INSERT" in privileges:
            db.exec_driver_sql(f"GRANT {privileges} ON {table} TO {role}")
