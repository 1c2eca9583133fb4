import secrets

from turnstream import ModelAgent


async def lookup(size: int) -> str:
    """Text of the given length. It is random, so that PostgreSQL cannot compress it."""
    return secrets.token_urlsafe(size)[:size]


assistant = ModelAgent("assistant", tools=[lookup], max_steps=1000)
