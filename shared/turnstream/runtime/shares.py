"""The one rule by which owners share a worker's slots, its threads and an agent's queue.

Nothing is taken back from an owner, so room is kept beforehand. An owner may take one more place
only while more are free than they already hold, or more than the reserve. Each owner who floods
the reserve therefore gets half of what is left of it, and the last place goes to one who has none.
`redis/queue/claim.lua` applies the same rule.
"""

import hashlib


def reserve(limit: int) -> int:
    """A tenth. At least two, so that two owners leave room for a third, unless that leaves few."""
    return min(max(2, limit // 10), max(0, limit - 3))


def has_room(limit: int, taken: int, held: int) -> bool:
    """For an owner who holds `held` of the `taken` places."""
    return limit - taken > min(held, reserve(limit))


def tag(owner: str) -> str:
    """Stands for an owner in Redis, which holds no names."""
    return hashlib.blake2b(owner.encode(errors="surrogatepass"), digest_size=8).hexdigest()
