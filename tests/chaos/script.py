"""What the chaos run's users, agents and audit agree on, so that each can check the others."""

import hashlib
import re
from random import Random
from typing import NamedTuple

MEDIA_TYPE = "image/png"
PAUSE_S = 0.05


class Order(NamedTuple):
    """What a prompt asks for. As a string, it is the prompt."""

    tag: str
    words: int
    """A whole reply is this many numbered words."""
    fails_at: int
    """The first reply that has said this many words fails there. 0 is never."""
    draws: int
    """With 1, the reply also has the file `picture`."""

    def __str__(self):
        return " ".join(map(str, self))

    @property
    def picture(self):
        return f"{self.tag}-drawn.png"

    def fails_now(self, folder):
        """True once for an order that is to fail, whichever process asks in the run's folder."""
        try:
            (folder / "failures" / self.tag).touch(exist_ok=False)
        except FileExistsError:
            return False
        return self.fails_at > 0


def order_in(text):
    """The last order in a text, or None."""
    found = re.findall(r"(t\d+) (\d+) (\d+) (\d)", text)
    return Order(found[-1][0], *map(int, found[-1][1:])) if found else None


def bytes_of(name):
    """A file's content follows from its name. One in thirty is stored in several chunks."""
    random = Random(name)
    return random.randbytes(random.randint(1, 2_500_000 if random.random() < 1 / 30 else 5000))


def digest(data):
    return hashlib.sha256(data).hexdigest()[:16]
