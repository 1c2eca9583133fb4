"""Tells the operator how far a migration has come."""

import logging
import time

logger = logging.getLogger(__name__)

INTERVAL_S = 2


class Progress:
    """Silent when there is nothing to migrate, as in a new database."""

    def __init__(self, total: int) -> None:
        self.total = total
        self._messages = self._files = 0
        self._said_at = 0.0

    def say(self, text: str) -> None:
        self._said_at = time.monotonic()
        if self.total:
            logger.info("%s", text)

    def say_at_times(self, text: str) -> None:
        if time.monotonic() - self._said_at >= INTERVAL_S:
            self.say(text)

    def add(self, messages: int = 0, files: int = 0) -> None:
        self._messages += messages
        self._files += files
        share = (
            f"{self._messages:,} of {self.total:,} messages ({100 * self._messages // self.total}%)"
        )
        say = self.say if self._messages == self.total else self.say_at_times
        say(f"Migrated {share} and {self._files:,} files.")
