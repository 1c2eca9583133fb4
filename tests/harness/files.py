"""Uploading files, and looking at what is stored of them."""

import base64
import random

import sqlalchemy as sa

from turnstream.store import schema

MIB = 2**20


def noise(size, seed=0):
    """Bytes that no database compresses."""
    return random.Random(seed).randbytes(size)


def data_url(data, media_type="image/png"):
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


async def upload(client, data=b"photo", media_type="image/png", name="a.png"):
    options = {"content": data, "headers": {"content-type": media_type}, "params": {"name": name}}
    return await client.json("POST", "/api/files", **options)


async def count(local, table="files"):
    query = sa.select(sa.func.count()).select_from(getattr(schema, table))
    return await local.backend.db.run(lambda db: db.scalar(query))


async def make_due(local):
    """Let the time pass that any file has until the purge looks at it, and run the purge."""
    waiting = schema.files.update().where(schema.files.c.review_at.is_not(None))
    await local.backend.db.run(lambda db: db.execute(waiting.values(review_at=schema.now())))
    await local.backend.files.purge()
