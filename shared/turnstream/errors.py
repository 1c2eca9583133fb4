"""The exceptions that cross module boundaries."""

from typing import Any


class Refusal(Exception):
    """A request that cannot be served, with what its sender may be told."""

    def __init__(
        self,
        status: int,
        code: str,
        message: str | None = None,
        *,
        retry_after: int | None = None,
        **details: Any,
    ) -> None:
        super().__init__(message or code)
        self.status = status
        self.code = code
        self.message = message
        self.retry_after = retry_after
        self.details = details


class Invalid(Refusal):
    """The request cannot be right, whatever the state."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(400, code, message)


class NotFound(Refusal):
    """What the request names does not exist, or is someone else's."""

    def __init__(self, code: str, message: str | None = None, **details: Any) -> None:
        super().__init__(404, code, message, **details)


class Conflict(Refusal):
    """What the request names is in a state that does not allow it."""

    def __init__(self, code: str, message: str | None = None, **details: Any) -> None:
        super().__init__(409, code, message, **details)


class TooMany(Refusal):
    """The owner is at a limit, and may try again."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(429, code, message, retry_after=1)


class Unavailable(Refusal):
    """Redis or the database did not answer. A write may have landed; trying again is safe."""

    def __init__(self, service: str) -> None:
        super().__init__(503, "unavailable", f"{service} is not available.", retry_after=1)


class Rejected(Unavailable):
    """Redis or the database gave an error that waiting will not cure: a bug, or a lacking right.

    It has been logged. Work that can do without the service treats this as it would an outage.
    Nothing retries it, and a request that it fails gets a 500.
    """

    def __init__(self, problem: str = "") -> None:
        """`problem` is for the operator, and is not sent to the client."""
        Refusal.__init__(self, 500, "internal_error")
        self.args = (problem,)


class AgentError(Exception):
    """Raise this in an agent to fail the turn with a message that its owner will read."""


class SetupError(Exception):
    """A process cannot start. The message is the one line that the operator sees."""
